# FORWARD
from gaussdsl.data.formats.frames import is_frame, parquet_files, snapshot, text  # noqa: F401
