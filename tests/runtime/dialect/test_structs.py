import copy
import pickle

import numpy as np
import pytest

from opdsl import runtime as rt

SPEC = """
(pdef('Window', 'A sliding window.')
 .add_enum('EdgeMode', Doc('WRAP = 0', 'Go round.'), 'zero=1', 'name = 2',
           member_alias=[('WRAP', 'RING')])
 .add_enum_alias('Way', 'Plan', name_field='how', default=('EXACT',))
 .add_const('uint32', 'WIDEST', 9, 'USUAL', 'WIDEST')
 .add_fields('uint32', Doc('width', 'In cells.'), 'USUAL')
 .add_fields('int32', 'shift', '-2147483648')
 .add_fields('uint64', 'seed', '18446744073709551615ull')
 .add_fields('float32', 'fill', '1e-4f').add_fields('bool', 'flip', 'true')
 .add_fields('dtype', 'dtype', 'DTypeEnum::Byte'))
(pdef('Plan')
 .add_bit_combination_enum('Way', 'FAST = 1 << 0', 'EXACT = 1 << 2', default=('FAST',),
                           member_alias=[(('FAST', 'EXACT'), 'BOTH')])
 .add_enum_alias('Edge', 'Window', 'EdgeMode', default='zero'))
pdef('Plan', version=0, is_legacy=True).add_fields('bool', 'self', 'false', 'bool', 'true')
"""


@pytest.fixture
def params(build_package):
    return build_package(SPEC).params


def test_defaults_constants_and_order(params):
    assert list(params.Window().serialize().items()) == [
        ("edgeMode", "WRAP"),
        ("how", "EXACT"),
        ("width", 9),
        ("shift", -(2**31)),
        ("seed", 2**64 - 1),
        ("fill", 1e-4),
        ("flip", True),
        ("dtype", np.uint8),
    ]
    assert (params.Window.USUAL, params.Window.__doc__) == (9, "A sliding window.")
    assert repr(params.PlanV0(True)) == "PlanV0(self=True, bool=True)"


def test_members_by_name_alias_or_object(params):
    Window, Plan = params.Window, params.Plan
    assert Window("ring").edgeMode is Window.EdgeMode.WRAP is Window.EdgeMode.RING
    assert Window("ZERO").edgeMode == "zero"
    assert Window(Window.EdgeMode.name).serialize()["edgeMode"] == "name"
    assert (Plan.Edge, Window.Way) == (Window.EdgeMode, Plan.Way)
    for both in ["both", "EXACT | FAST", ["fast", Plan.Way.EXACT], Plan.Way.BOTH]:
        assert Plan(both).serialize()["way"] == "FAST|EXACT"


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("width", -1),
        ("width", 2**32),
        ("width", 1.5),
        ("shift", 2**31),
        ("seed", 2**64),
        ("flip", "no"),
        ("dtype", "float33"),
        ("edgeMode", "mirror"),
        ("how", "FAST|SLOW"),
        ("widht", 1),
        ("WIDEST", 1),
    ],
)
def test_a_field_is_checked_whenever_it_is_set(params, field, value):
    window = params.Window()
    with pytest.raises(rt.ParamError, match=f"Window: .*{field}"):
        setattr(window, field, value)
    assert window == params.Window()


def test_structs_copy_and_pickle(params):
    window = params.Window("zero", "BOTH", width=np.int8(3))
    for twin in (copy.copy(window), copy.deepcopy(window), pickle.loads(pickle.dumps(window))):
        assert twin == window
        twin.width = 4
        assert twin != window
