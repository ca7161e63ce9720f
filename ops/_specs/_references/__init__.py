"""Plain implementations for ``opdsl test``, which share no code with the kernels."""

# Copied here by opdsl. Do not edit: the next build replaces it.
# ruff: noqa
# mypy: ignore-errors
