"""No built-in operator refuses forward mode, or the gradient of a complex value that it takes."""

from pathlib import Path

import pytest

from opdsl.conformance.check import Run
from opdsl.conformance.kinds import kinds
from opdsl.conformance.library import Library

LIBRARY = Library.load([Path(__file__).parents[2] / "opdefs"], "opdsl.ops")
(JVP,) = (kind for kind in kinds(["numpy"]) if kind.name == "jvp")
# These write a gradient by hand, which has no forward mode.
EXEMPT = {"set_grad", "virtual_loss"}
# These have no samples, since only index syntax or another operator can call them.
EXEMPT |= {"_setitem", "_known_eigvals", "_known_eigvalsh", "_known_svdvals"}


@pytest.mark.parametrize("name", sorted(LIBRARY.registry.ops.keys() - EXEMPT))
def test_forward_mode_is_right_for_every_dtype(name):
    outcome = Run(LIBRARY, LIBRARY.registry.ops[name], JVP).outcome()
    assert outcome.status != "failed", outcome.failure
    assert outcome.status == "inapplicable" or (outcome.status, outcome.reasons) == ("passed", [])
