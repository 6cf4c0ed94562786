# FORWARD
from gaussdsl.numeric.engine.linalg import grouped_qr as factors, multiply as product  # noqa: F401
