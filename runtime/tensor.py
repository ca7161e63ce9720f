"""Tensors that were pickled by the first release name this module."""

from .arrays.tensor import Tensor

__all__ = ["Tensor"]
