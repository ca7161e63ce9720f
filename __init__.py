"""Declare an array operator once; get its Python API, runtime binding and reference page."""

__version__ = "0.1.0"
__all__ = ["__version__"]
