import re
import runpy
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parent.parent / "examples"


def test_the_network_learns_alike_eagerly_and_compiled(capsys):
    runpy.run_path(str(EXAMPLES / "train.py"), run_name="__main__")
    rows = re.findall(r"test loss (\S+), accuracy (\d+)%", capsys.readouterr().out)
    untrained, eager, compiled = [(float(loss), int(accuracy)) for loss, accuracy in rows]
    assert untrained[1] < 60
    assert min(eager[1], compiled[1]) >= 95
    assert compiled[0] == pytest.approx(eager[0], abs=0.005)
