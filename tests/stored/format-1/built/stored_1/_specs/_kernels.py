def extremes(x):
    return x.min(axis=-1), x.max(axis=-1)

# Copied here by opdsl. Do not edit: the next build replaces it.
# ruff: noqa
# mypy: ignore-errors
