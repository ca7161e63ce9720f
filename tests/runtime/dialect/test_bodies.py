"""Bodies and options in MegEngine's dialect, run on kernels given through register_kernel."""

import inspect

import dask.array
import jax
import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal

from opdsl import runtime as rt
from opdsl.runtime.dialect import Config, SharedScalar

STRUCTS = """
pdef('Axis').add_fields('int32', 'axis', 0)
pdef('MaybeAxis').add_const('int32', 'RANK', 7).add_fields('int32', 'axis', 'RANK')
pdef('Blend').add_enum('Mode', 'SUM = 0', 'MAX = 1').add_fields('float32', 'gain', '1.f')
pdef('Plan').add_bit_combination_enum('Way', 'FAST = 1 << 0', 'EXACT = 1 << 1', default=('FAST',))
"""
X = np.array([[1.0, 5.0, 2.0], [7.0, 0.0, 3.0]])


@pytest.fixture
def declare(build_package):
    return lambda text: build_package({"structs.py": STRUCTS, "spec.oprdecl": text})


def spy(function, result=lambda *inputs, **fields: inputs[0], **rules):
    """Registers a kernel, and gives the list of its calls."""
    calls = []

    def kernel(*inputs, **fields):
        calls.append((inputs, fields))
        return result(*inputs, **fields)

    rt.register_kernel(function, kernel, **rules)
    return calls


def same_shape(first, *others, **fields):
    return first


def test_a_kernel_gets_each_field_of_each_struct_however_it_was_given(declare):
    lib = declare("decl_opr('Mix', inputs=['x'], params=[('param', 'Blend'), ('plan', 'Plan')])")
    with pytest.raises(rt.NoKernelError, match="mix"):
        lib.mix(X)
    calls, Blend, Plan = spy(lib.mix), lib.params.Blend, lib.params.Plan
    lib.mix(X, mode="max", way="exact|fast")
    lib.mix(X, mode=Blend.Mode.MAX, way=Plan.Way.FAST | Plan.Way.EXACT)
    lib.mix(X, param=Blend("max"), plan=("FAST", "EXACT"))
    lib.mix(X, param=Blend("max"), mode="sum", gain=1, plan=Plan("FAST|EXACT"))  # the defaults
    assert [fields for _, fields in calls] == [{"mode": "MAX", "gain": 1, "way": "FAST|EXACT"}] * 4
    assert {type(fields["mode"]) for _, fields in calls} == {str}


@pytest.mark.parametrize(
    ("keywords", "says"),
    [
        ({"mode": "min"}, "mode must be one of SUM, MAX"),
        ({"gain": "1"}, "gain must be float"),
        ({"param": "max"}, "needs a params.Blend"),
        ({"gian": 2}, "unexpected keyword argument 'gian'"),
        ({"comp_node": "gpu0"}, "only comp_node is the CPU"),
        ({"name": 3}, "name must be str"),
        ({"config": {}}, "config must be a Config"),
        ({"config": Config(), "name": "n"}, "together with name"),
        ({"config": Config(), "comp_node": "cpu0"}, "together with name"),
        ({"comp_graph": "g"}, "comp_graph must be a Graph"),
    ],
)
def test_a_wrong_keyword_names_the_operator(declare, keywords, says):
    lib = declare("decl_opr('Mix', inputs=['x'], params='Blend')")
    with pytest.raises(rt.ParamError, match=f"^mix: .*{says}"):
        lib.mix(X, **keywords)


def test_a_field_together_with_its_struct_is_refused(declare):
    lib = declare("decl_opr('Mix', inputs=['x'], params='Blend')")
    with pytest.raises(rt.ParamError, match="gain as well as a whole Blend"):
        lib.mix(X, gain=2, param=lib.params.Blend())


def test_the_signature_is_inputs_fields_and_one_typed_options(declare):
    lib = declare("""
decl_opr('Mix', inputs=['x', '*rest'], params='Blend', has_out_dtype=True)
decl_raw_opr('plain', inputs=['x'], body=['output = x'], have_config=False)
""")
    parameters = inspect.signature(lib.mix).parameters
    assert list(parameters) == ["x", "rest", "mode", "gain", "dtype", "options"]
    assert [parameters[name].default for name in ("mode", "gain", "dtype")] == ["SUM", 1.0, None]
    (options,) = parameters["options"].annotation.__args__
    assert options.__optional_keys__ == {"name", "comp_node", "config", "comp_graph", "param"}
    assert list(inspect.signature(lib.plain).parameters) == ["x"]


def test_an_argument_may_share_the_name_of_its_only_field(declare):
    lib = declare("decl_opr('Join', inputs=['first', '*rest'], params=[('axis', 'Axis')])")
    rt.register_kernel(lib.join, lambda *parts, axis: np.concatenate(parts, axis))
    assert inspect.signature(lib.join).parameters["axis"].default == 0
    assert lib.join(X, X).shape == lib.join(X, X, axis=None).shape == (4, 3)
    assert lib.join(X, [X, X], axis=1).shape == (2, 9)
    assert lib.join(X, X, axis=lib.params.Axis(1)).shape == (2, 6)


def test_an_input_takes_the_keyword_from_a_field(declare):
    lib = declare("decl_opr('Mix', inputs=['x', 'gain'], params='Blend')")
    calls = spy(lib.mix)
    lib.mix(X, gain=[3.0], param=lib.params.Blend(gain=2))
    [((_, gain), fields)] = calls
    assert (gain.tolist(), fields["gain"]) == ([3.0], 2.0)


def test_a_body_changes_inputs_and_its_own_copy_of_a_struct(declare):
    lib = declare("""
decl_opr('Scan', inputs=['x'], params='MaybeAxis', body=[
    'if param.axis == _opr_param_defs.MaybeAxis.RANK:',
    '    all_inputs[0] = x.flatten()',
    '    param.axis = 0'])
decl_opr('Minus', inputs=['a', 'b'], params='Empty',
         body=['p, q = all_inputs', 'all_inputs = [q, p]'])
decl_opr('Flat', inputs=['x'], params='Empty', body=['x = x.flatten()'], kernel=lambda x: x)
""")
    rt.register_kernel(lib.scan, np.cumsum, shape=same_shape)
    rt.register_kernel(lib.minus, np.subtract)
    param = lib.params.MaybeAxis()
    assert_array_equal(lib.scan(X.tolist(), param=param), X.cumsum())
    assert param.axis == 7
    assert_array_equal(lib.scan(X, axis=1), X.cumsum(1))
    assert_array_equal(lib.scan(rt.Tensor(X)).numpy(), X.cumsum())
    assert_array_equal(rt.jit(lib.scan)(X), X.cumsum())
    assert_array_equal(lib.minus(X, 1), 1 - X)
    assert_array_equal(lib.flat(X.tolist()), X.ravel())


def test_a_structs_field_hides_nothing_from_a_body(declare):
    lib = declare("""
pdef('Odd').add_fields('int32', 'abs', 1, 'len', 2, 'near', 3, 'kwargs', 4, 'all_inputs', 5)
decl_raw_opr('near', inputs=['x'], body=['output = x + 1'])
decl_raw_opr('raw', inputs=['x'], params='Odd', body=['output = near(abs(x)) * len(x), kwargs'])
decl_opr('Plain', inputs=['x'], params='Odd', body=['all_inputs = [abs(all_inputs[0])]'])
""")
    result, given = lib.raw(-X, len=9, kwargs=8)
    assert (result.tolist(), given) == ((2 * X + 2).tolist(), {"len": 9, "kwargs": 8})
    calls = spy(lib.plain)
    assert_array_equal(lib.plain(-X, all_inputs=7), X)
    assert calls[0][1] == {"abs": 1, "len": 2, "near": 3, "kwargs": 4, "all_inputs": 7}


def test_a_struct_given_as_an_input_is_copied_too(declare):
    lib = declare("""
decl_raw_opr('gain', inputs=['x', 'param'],
             body=['param.gain += 1', 'output = _mgb._Opr.gain(x, param, config)'])
""")
    rt.register_kernel(lib.gain, lambda x, param: x * param.gain, shape=lambda x, param: x)
    param, graph = lib.params.Blend(gain=2), rt.Graph()
    y = lib.gain(graph.input("x", X.shape, X.dtype), param)
    assert param.gain == 2
    param.gain = 9
    assert_array_equal(graph.compile(y)(X), 3 * X)


def test_a_body_leaves_scalars_weak(declare):
    lib = declare("""
import numpy as np
decl_opr('Less', inputs=['x', 'y'], shape='elementwise', kernel=np.subtract, body=['y = -y'])
""")
    x = X.astype("float32")
    assert_array_equal(lib.less(x, 2.0), x + 2, strict=True)
    assert_array_equal(rt.jit(lambda x: lib.less(x, 2.0))(x), x + 2, strict=True)


def test_rules_describe_all_results_of_a_kernel(declare):
    lib = declare("""
import numpy as np
decl_opr('Order', inputs=['x'], outputs=[1], shape='(..., n) -> (..., n), (..., n)',
         out_dtype=['x', 'int64'], kernel=lambda x: (np.sort(x), np.argsort(x)))
""")
    assert_array_equal(rt.jit(lib.order)(X), X.argsort(), strict=True)


def test_a_compiled_function_reads_a_shared_scalar_at_each_call(declare):
    lib = declare("decl_raw_opr('weigh', inputs=['x', 'by'])")
    rt.register_kernel(lib.weigh, lambda x, by: x * by.get(), shape=lambda x, by: x)
    by, graph = SharedScalar(2), rt.Graph()
    x = graph.input("x", X.shape, X.dtype)
    function = graph.compile(lib.weigh(x, by) + lib.weigh(X, by, comp_graph=graph))
    assert_array_equal(function(X), 4 * X)
    by.set(3)
    assert_array_equal(function(X), 6 * X)


def test_the_kernel_decides_how_many_results_there_are(declare):
    lib = declare("""
decl_opr('All', inputs=['*xs'], params='Empty')
decl_opr('Second', inputs=['*xs'], params='Empty', outputs=[1])
decl_opr('Always', inputs=['*xs'], params='Empty',
         body=['cvt_result_kwargs["explode_single"] = False'])
""")
    for function in (lib.all, lib.second, lib.always):
        rt.register_kernel(function, lambda *xs: xs)
    assert (lib.all(1), lib.all(1, 2), lib.second(1, 2), lib.always(1)) == (1, (1, 2), 2, (1,))
    assert [type(f(1)) for f in (lib.all, lib.always)] == [np.ndarray, tuple]
    with pytest.raises(rt.OpError, match=r"second: returns the results \[1\]"):
        lib.second(1)


@pytest.mark.parametrize("kernel", [lambda x: x, lambda x, *, dtype: x.astype(dtype or x.dtype)])
def test_dtype_is_the_results(declare, kernel):
    lib = declare("decl_opr('Copy', inputs=['x'], params='Empty', has_out_dtype=True)")
    rt.register_kernel(lib.copy, kernel, shape=lambda x: x)
    assert (lib.copy(X).dtype, lib.copy(X, dtype="int16").dtype) == (np.float64, np.int16)
    graph = rt.Graph()
    y = lib.copy(graph.input("x", X.shape, X.dtype), dtype=np.int8)
    assert y.dtype == graph.compile(y)(X).dtype == np.int8


def test_name_labels_the_node_and_constants_join_comp_graph(declare):
    lib = declare("""
decl_opr('Copy', inputs=['x'], params='Empty')
decl_opr('One', inputs=[], params='Empty')
decl_raw_opr('twice', inputs=['x'], body=['output = x + x'])
""")
    spy(lib.copy, shape=same_shape)
    rt.register_kernel(lib.one, lambda: np.ones(2), shape=lambda: (2,), out_dtype=lambda: "float64")
    graph = rt.Graph()
    y = lib.copy(X, name="first", comp_node="xpux", comp_graph=graph)
    assert (y.name, lib.copy(y).name, lib.twice(y, name="sum").name) == ("first", None, "sum")
    assert lib.copy(y, config=Config("given")).name == "given"
    copied, one = graph.compile([y, lib.one(comp_graph=graph)])()
    assert (copied.tolist(), one.tolist()) == (X.tolist(), [1, 1])
    with pytest.raises(rt.ParamError, match="graph"):
        lib.copy(y, comp_graph=rt.Graph())


def test_an_expression_gives_the_inputs_in_kernel_order(declare):
    lib = declare("""
decl_opr('Pick', inputs=['test', '*keys'], params='Empty',
         canonize_input_vars_args='keys + (test, )')
decl_opr('Merge', inputs=['parts', Doc('sizes', '', 'list', '[]')], params='Empty',
         canonize_input_vars_args='list(parts) + list(sizes)')
""")
    for function in (lib.pick, lib.merge):
        rt.register_kernel(function, lambda *xs: np.stack(xs))
    assert lib.pick(0, 1, 2).tolist() == lib.pick(0, [1, 2]).tolist() == [1, 2, 0]
    assert (lib.merge([1, 2]).tolist(), lib.merge([1], [2, 3]).tolist()) == ([1, 2], [1, 2, 3])


RESHAPE = """
decl_opr('Mould', inputs=['x', 'sizes'], params=[('free', 'MaybeAxis')],
         canonize_input_vars='canonize_reshape',
         body=['free = _helper.cvt_to_reshape_unspec_axis(free, sizes)'])
decl_opr('Blank', inputs=['sizes'], params='Empty', canonize_input_vars='canonize_shape_input')
"""


@pytest.mark.parametrize(
    ("sizes", "axis"), [(6, 7), (-1, 0), ([3, -1], 1), ((3, 2), 7), (np.array([-1, 2]), 0)]
)
@pytest.mark.parametrize("struct", ["MaybeAxis", "Axis"])
def test_a_shape_is_an_int_a_list_or_an_array(declare, sizes, axis, struct):
    lib = declare(RESHAPE.replace("MaybeAxis", struct))
    calls = spy(lib.mould, lambda x, sizes, axis: x.reshape(sizes))
    assert_array_equal(lib.mould(X, sizes), X.reshape(sizes))
    [((_, given), fields)] = calls
    assert (given.ndim, given.dtype.kind, fields) == (1, "i", {"axis": axis})


def test_shapes_that_are_computed_or_wrong(declare):
    lib = declare(RESHAPE)
    rt.register_kernel(lib.blank, lambda sizes: np.zeros(sizes))
    assert (lib.blank(3).shape, lib.blank([]).shape) == ((3,), ())
    assert lib.blank([rt.Tensor(2), 3]).shape == lib.blank(rt.Tensor([2, 3])).shape == (2, 3)
    with pytest.raises(rt.ParamError, match="blank: a shape must be"):
        lib.blank([1.5])
    with pytest.raises(rt.ParamError, match="mould: only one size may be -1"):
        lib.mould(X, [-1, -1])
    with pytest.raises(rt.ParamError, match="-1 at axis 0, but axis 1"):
        lib.mould(X, [-1, 2], free=1)


def test_a_raw_body_passes_arrays_and_statics_in_their_order(declare):
    lib = declare("""
decl_raw_opr('weigh', inputs=['label', 'parts', 'shapes',
                              Doc('by', '', '', '_mgb.SharedScalar(2)')],
    local_defs=['def shared(v):',
                '    return v if isinstance(v, _mgb.SharedScalar) else _mgb.SharedScalar(v)'],
    inputs_cvt=[('by', 'shared'), ('label', 'lambda text: text.upper()')],
    body=['shapes = _helper.cvt_to_vector_of_shape(shapes)',
          'output = _mgb._Opr.weigh_parts(label, parts, shapes, config, by)'])
""")
    with pytest.raises(rt.NoKernelError, match="weigh"):
        lib.weigh("a", [X], [])
    calls = spy(
        lib.weigh,
        lambda label, parts, shapes, by: sum(parts) * by.get(),
        shape=lambda label, parts, shapes, by: parts[0],
    )
    assert_array_equal(lib.weigh("a", [X, X], [[2, 3], 4]), 4 * X)
    assert (calls[0][0][0], calls[0][0][2], calls[0][1]) == ("A", [(2, 3), (4,)], {})
    assert_array_equal(rt.jit(lambda x: lib.weigh("a", [x, X], [], 3))(X), 6 * X)


def test_no_body_means_the_registered_kernel(declare):
    lib = declare("decl_raw_opr('turn', inputs=['x', 'order', Doc('dtype', '', '', 'None')])")
    rt.register_kernel(lib.turn, lambda x, order, dtype: x.transpose(order).astype(dtype or "f4"))
    assert_array_equal(lib.turn(X, [1, 0], dtype="int8"), X.T.astype("int8"), strict=True)
    assert isinstance(lib.turn(rt.Tensor(X), [1, 0]), rt.Tensor)


def test_a_raw_body_converts_its_own_struct(declare):
    lib = declare("""
decl_raw_opr('peek', inputs=[], params='Blend', body=['output = param, kwargs, name, config.name'])
for pick in ['', '[0]']:
    decl_raw_opr('mix' + '_first' * bool(pick), inputs=['*xs'], params='Blend', body=[
        'param = _helper.cvt_to_opr_param_def(param, _opr_param_defs.Blend, kwargs)',
        'assert not kwargs',
        'all_inputs = _helper.canonize_input_vars([xs], comp_graph=comp_graph, config=config)',
        f'output = _mgb._create_opr("Mix", all_inputs, [param.serialize()], config){pick}'])
""")
    assert lib.peek(mode="max", gain=1.0, name="n") == (None, {"mode": "max"}, "n", "n")
    assert lib.peek(param="as is", mode="sum") == ("as is", {}, None, None)
    for function in (lib.mix, lib.mix_first):
        rt.register_kernel(function, lambda *xs, mode, gain: gain * sum(xs))
        assert_array_equal(function([X, X], gain=3), 6 * X)


def test_an_input_hides_an_option(declare):
    lib = declare("""
decl_raw_opr('kinds', inputs=['name', 'comp_graph'], body=[
    'is_graph = isinstance(comp_graph, _mgb.CompGraph)',
    'output = isinstance(name, _mgb.SymbolVar), is_graph, config.name'])
""")
    var = rt.Graph().input("x", (), "float32")
    for array in (X, rt.Tensor(X), var, torch.ones(1)):
        assert lib.kinds(array, comp_graph=var.graph) == (True, True, None)
    assert lib.kinds(name="text", comp_graph=X) == (False, False, None)


def test_a_raw_input_hides_dtype_or_a_struct_argument(declare):
    lib = declare("""
decl_raw_opr('peek', inputs=['param', 'dtype'], params='Blend', has_out_dtype=True,
             body=['output = param, dtype, kwargs, config.dtype'])
decl_raw_opr('along', inputs=['axis'], params=[('axis', 'Axis')], body=['output = axis, kwargs'])
""")
    assert lib.peek("p", dtype="d", gain=2) == ("p", "d", {"gain": 2}, None)
    assert lib.along(axis="a") == ("a", {})


@pytest.mark.parametrize(
    ("axis", "keepdims", "expected"),
    [(None, False, 7), (None, True, [7]), (1, False, [5, 7]), (-2, True, [[7, 5, 3]])],
)
def test_reduce_like(declare, axis, keepdims, expected):
    lib = declare("""
decl_opr('Peak', pyname='_peak', inputs=['x'], params='Axis')
decl_raw_opr('peak', inputs=['x', Doc('axis', '', 'int or None', 'None'),
                             Doc('keepdims', '', 'bool', 0)],
    body=['output = _reduce_like(_peak, x, axis, keepdims, name, comp_node, config, comp_graph)'])
""")
    rt.register_kernel(
        lib._peak,
        lambda x, axis: x.max(axis, keepdims=True),
        shape=lambda x, axis: tuple(1 if i == axis % len(x) else n for i, n in enumerate(x)),
    )
    assert lib.peak(X.tolist(), axis, keepdims, name="n", comp_node="cpu0").tolist() == expected
    graph = rt.Graph()
    y = lib.peak(X, axis, keepdims, name="top", comp_graph=graph)
    assert (y.name, graph.compile(y)().tolist()) == ("top", expected)


def test_utility_operators_need_no_kernel(declare, capsys):
    lib = declare("""
decl_opr('AssertEqual', inputs=['expect', 'get'], params='AssertEqual')
decl_raw_opr('callback_injector', inputs=['src', 'cb'],
             inputs_cvt=[('cb', '_mgb._CompGraphCallbackPyWrapperNoEager')])
decl_raw_opr('set_grad', inputs=['src', 'grad_getter'],
             inputs_cvt=[('grad_getter', '_mgb._SetGradCallbackPyWrapper')])
decl_raw_opr('clock', inputs=['x', 'times'],
             body=['output = _mgb._Opr.timestamp(x, times, 1, config)'])
""")
    lib.assert_equal(X, X + 0.5, maxerr=1)
    with pytest.raises(rt.UnequalError):
        lib.assert_equal(X, X + 0.5)
    seen, times, graph = [], np.full(2, -1.0), rt.Graph()
    y = lib.callback_injector(lib.clock(X, times, comp_graph=graph), seen.append, name="spy")
    assert (y.name, seen) == ("spy", [])
    graph.compile(y)()
    assert (seen[0].get_value().tolist(), times.tolist()) == (X.tolist(), [-1, 0])
    x = rt.Tensor(2.0, requires_grad=True)
    assert rt.grad(lib.set_grad(x, lambda: 5.0), x).numpy() == 5


def test_the_dialect_mixes_with_kernels_rules_and_variants(declare):
    lib = declare("""
decl_opr('Gain', inputs=['x'], params='Blend', shape='elementwise', variants=['inplace', 'out'],
         kernel=lambda x, *, mode, gain, xp: x * gain, grad={'x': 'grad * gain * 10'})
decl_opr('Parts', inputs=['x', 'y'], params=[Field('by', int, 2, min=1)], returns=['high', 'low'],
         kernel=lambda x, y, *, by: divmod(x + y, by), shape='elementwise')
""")
    x, out = X.copy(), np.empty_like(X)
    assert lib.gain(x, gain=2, out=out, name="n") is out
    assert lib.gain_(x, gain=2) is x
    assert x.tolist() == out.tolist() == (2 * X).tolist()
    leaf = rt.Tensor(1.0, requires_grad=True)
    assert rt.grad(lib.gain(leaf, gain=3), leaf).numpy() == 30
    low = lib.parts(np.float32([4]), 1.0, by=np.int8(3)).low
    assert_array_equal(low, np.float32([2]), strict=True)
    with pytest.raises(rt.ParamError, match="by must be at least 1"):
        lib.parts(X, X, by=0)


def test_bodies_run_on_each_framework(declare):
    lib = declare("""
decl_opr('Gain', inputs=['x'], params='Blend', body=['param.gain += 1'])
decl_raw_opr('shift', inputs=['by', 'x'], body=['output = _mgb._Opr.shift([by], x, config)'])
""")
    rt.register_kernel(lib.gain, lambda x, *, mode, gain: x * gain, shape=same_shape)
    rt.register_kernel(lib.shift, lambda by, x: x + by[0], shape=lambda by, x: x)
    param = lib.params.Blend("max", 2)

    def both(x):
        return lib.shift(1, lib.gain(lib.gain(x, gain=3.0), param=param, name="n"))

    compiled = torch.compile(both, backend="aot_eager", fullgraph=True)
    x = X.astype("float32")
    assert_array_equal(compiled(torch.tensor(x)), 12 * x + 1)
    assert_array_equal(jax.jit(both)(x), 12 * x + 1)
    assert_array_equal(both(dask.array.from_array(x)).compute(), 12 * x + 1)
    param.gain = 0
    assert_array_equal(compiled(torch.tensor(x)), 4 * x + 1)
