"""A short way to list the calls that `opdsl test` tries."""


def on(*inputs, **fields):
    """One call. Among the inputs, a tuple is the shape of an array of random floats."""
    return inputs, fields


def cases(*calls):
    """The `samples` function of an operator, from calls made with `on`."""

    def samples(rng):
        for inputs, fields in calls:
            yield [rng.normal(size=x) if isinstance(x, tuple) else x for x in inputs], fields

    return samples

# Copied here by opdsl. Do not edit: the next build replaces it.
# ruff: noqa
# mypy: ignore-errors
