import itertools
import textwrap

import pytest

from opdsl.dsl.loader import load


@pytest.fixture
def load_specs(tmp_path):
    """Loads a spec's text, or a dict of texts or bytes by file name, from a new folder."""
    numbers = itertools.count()

    def write_and_load(specs, filename="spec.py"):
        folder = tmp_path / f"specs{next(numbers)}"
        for name, text in (specs if isinstance(specs, dict) else {filename: specs}).items():
            path = folder / name
            path.parent.mkdir(parents=True, exist_ok=True)
            if isinstance(text, str):
                text = textwrap.dedent(text).removeprefix("\n").encode()
            path.write_bytes(text)
        return load([folder], package="library")

    return write_and_load


@pytest.fixture
def registry_of(load_specs):
    """The registry of specs that have no finding."""

    def load_clean(specs, filename="spec.py"):
        loaded = load_specs(specs, filename)
        assert not loaded.diagnostics, "\n".join(map(loaded.render, loaded.diagnostics))
        return loaded.registry

    return load_clean
