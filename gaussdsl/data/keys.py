# FORWARD
from gaussdsl.data.labels import key_labels as as_labels  # noqa: F401
from gaussdsl.data.labels import key_texts as texts  # noqa: F401
from gaussdsl.data.labels import matching_order as matched  # noqa: F401
