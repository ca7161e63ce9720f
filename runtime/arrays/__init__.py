"""The runtime's own arrays: eager tensors, and the symbolic vars of a graph."""

from . import recording as _recording  # noqa: F401 (it adds the backend of tensors)
