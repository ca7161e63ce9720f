from unittest import SkipTest

import pytest

from opdsl.conformance import checks

HEADER = """
from typing import Literal

import numpy as np

REAL = dict(shape="elementwise", dtypes="real floating")
"""


@pytest.fixture
def write_spec(tmp_path):
    def write(text):
        path = tmp_path / "spec.py"
        path.write_text(HEADER + text, encoding="utf-8")
        return path

    return write


class Verdicts:
    """The messages of the checks that failed or were skipped, and the names of the others."""

    def __init__(self, found):
        self.passed, self.failed, self.skipped = set(), {}, {}
        for check in found:
            name = str(check).partition("-")[2]
            try:
                check()
            except AssertionError as error:
                self.failed[name] = str(error)
            except SkipTest as skip:
                self.skipped[name] = str(skip)
            else:
                self.passed.add(name)


@pytest.fixture
def examine(write_spec):
    """Runs the checks of `probe` in a spec. `only` is how their names start, or their endings."""

    def run(text, backend="numpy", only=""):
        found = checks(write_spec(text), backends=[backend])
        probes = [check for check in found if str(check).startswith("probe-")]
        if isinstance(only, tuple):
            return Verdicts(check for check in probes if str(check).endswith(only))
        return Verdicts(check for check in probes if str(check).startswith(f"probe-{only}"))

    return run
