"""Plain implementations for ``opdsl test``, which share no code with the kernels."""
