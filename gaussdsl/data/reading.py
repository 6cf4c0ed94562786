# FORWARD
from gaussdsl.data.formats.reading import FileCopy, batches, read  # noqa: F401
