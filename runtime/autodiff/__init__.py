"""Asking for gradients of tensors and vars, writing them by hand, and testing them."""
