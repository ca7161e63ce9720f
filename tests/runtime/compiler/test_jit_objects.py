"""`jit(f)` reads and writes Python's objects as `f` does."""

import argparse
import array
import contextvars
import copy
import dataclasses
import enum
import functools
import gc
import itertools
import logging
import threading
import weakref
from collections import OrderedDict, defaultdict, deque, namedtuple
from concurrent.futures import ThreadPoolExecutor
from types import MappingProxyType, SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from opdsl import ops
from opdsl import runtime as rt

X = np.array([1.0, -2.0])
WEIGHT = np.ones(2)
SCALE = 2


class Plain:
    def __init__(self, **attributes):
        vars(self).update(attributes)


class Slotted:
    __slots__ = ("a", "b")

    def __init__(self, a, b):
        self.a, self.b = a, b


@dataclasses.dataclass
class Data:
    a: object

    def __post_init__(self):
        self.b = None


Pair = namedtuple("Pair", "a b")


@pytest.fixture
def compiled():
    """`compiled.jit` is `jit`, and `compiled.count` says how many graphs it has compiled."""
    counter = SimpleNamespace(count=0)

    def note(program):
        counter.count += 1

    def config(pipeline):
        return pipeline.insert_before("export", note=note).configure(fuse=False)

    counter.jit = rt.jit(config=config)
    return counter


def test_each_instance_has_its_own_weights(compiled):
    @dataclasses.dataclass
    class Layer:
        size: int

        def __post_init__(self):
            self.w = np.random.default_rng().normal(size=self.size)

        @compiled.jit
        def forward(self, x):
            return x * self.w

    for layer in Layer(2), Layer(2):
        assert_array_equal(layer.forward(X), X * layer.w)
    assert compiled.count == 1


@pytest.mark.parametrize("in_place", [False, True])
@pytest.mark.parametrize("held", ["dict", "attribute", "closure", "global"])
def test_a_step_trains_with_one_trace(compiled, monkeypatch, held, in_place):
    params, model, w = {"w": np.ones(2)}, Plain(w=np.ones(2)), np.ones(2)
    monkeypatch.setitem(globals(), "WEIGHT", np.ones(2))

    def moved(w, x):
        step = 0.125 * rt.grad(ops.sum((w * x) ** 2), w)
        return ops.subtract_(w, step) if in_place else w - step

    def by_dict(params, x):
        params["w"] = moved(params["w"], x)

    def by_attribute(model, x):
        model.w = moved(model.w, x)

    def by_closure(_, x):
        nonlocal w
        w = moved(w, x)

    def by_global(_, x):
        global WEIGHT
        WEIGHT = moved(WEIGHT, x)

    step, holder, read = {
        "dict": (by_dict, params, lambda: params["w"]),
        "attribute": (by_attribute, model, lambda: model.w),
        "closure": (by_closure, None, lambda: w),
        "global": (by_global, None, lambda: WEIGHT),
    }[held]
    step, first = compiled.jit(step), read()
    for count in (1, 2, 3):
        step(holder, X / 2)
        assert_array_equal(read(), (1 - X * X / 16) ** count, strict=True)
    assert (read() is first) == in_place
    assert compiled.count == 1


@pytest.mark.parametrize(
    "wrap",
    [
        lambda model: model.forward,
        lambda model: functools.partial(type(model).forward, model),
        lambda model: model,
        lambda model: lambda x: model.forward(x),
        lambda model: rt.jit(model.forward),
        lambda model: rt.no_grad()(model.forward),
        lambda model: rt.GradOperation(lambda x: ops.sum(model(x) * x) / 2),
    ],
)
def test_a_change_to_the_object_behind_the_function_is_seen(wrap):
    class Model:
        gain = np.ones(())

        def __init__(self):
            self.inner = Slotted(np.ones(2), 1.0)

        def forward(self, x):
            return x * self.inner.a * self.inner.b * self.gain * SCALE

        __call__ = forward

    model = Model()
    function = rt.jit(wrap(model))
    with pytest.MonkeyPatch.context() as patch:
        for change in [
            lambda: None,
            lambda: np.add(model.inner.a, 1, out=model.inner.a),
            lambda: setattr(model.inner, "b", 4.0),
            lambda: setattr(model, "inner", Slotted(X, 0.5)),
            lambda: Model.gain.fill(8),
            lambda: setattr(model, "gain", 2),
            lambda: patch.setitem(globals(), "SCALE", 4),
        ]:
            change()
            assert_array_equal(function(X), model(X))


def test_an_array_that_numpy_reads_is_a_constant_while_it_stays(compiled):
    model = Plain(table=np.array([4.0, 9.0]), w=np.ones(2))
    function = compiled.jit(lambda m, x: x * np.sqrt(m.table) * m.w)
    for model.w in np.arange(8.0).reshape(4, 2):
        assert_array_equal(function(model, X), X * [2, 3] * model.w)
    assert compiled.count == 2  # the second time, with `w` as an input
    model.table *= 4
    assert_array_equal(function(model, X), X * [4, 6] * model.w)
    assert compiled.count == 3


def test_writes_of_any_kind_happen_at_each_call():
    def step(model, x):
        model.count += 1
        model.history.append({"x": x * model.count, "self": model})
        model.old, model.w = model.w, model.w + x
        model.seen.add(model.count)
        model.queue.appendleft(ops.sum(x))
        model.lock = threading.Lock()
        vars(model).pop("fresh", None)
        return model

    model = Plain(count=0, history=[], w=np.zeros(2), seen=set(), queue=deque(maxlen=2), fresh=1)
    function, locks = rt.jit(step), []
    for count in (1, 2, 3):
        before = model.w
        assert function(model, X) is model.history[-1]["self"] is model
        assert model.old is before and not hasattr(model, "fresh")
        assert_array_equal(model.w, count * X, strict=True)
        assert_array_equal(model.history[-1]["x"], count * X, strict=True)
        locks.append(model.lock)
    assert (model.seen, list(model.queue), len(set(locks))) == ({1, 2, 3}, [-1, -1], 3)


def test_a_failed_trace_leaves_no_var_behind():
    def step(model, x):
        model.last = x
        raise KeyError("stop")

    model = Plain()
    with pytest.raises(KeyError, match="stop"):
        rt.jit(step)(model, X)
    assert vars(model) == {}


def test_a_write_that_another_argument_would_see_is_refused():
    def step(model, x):
        model.w += 1
        return x * 1

    model = Plain(w=np.ones(2))
    with pytest.raises(rt.ParamError, match="jit: .*shares memory"):
        rt.jit(step)(model, model.w[::-1])
    assert model.w.tolist() == [1, 1]


def test_a_generator_draws_afresh():
    model, twin = Plain(rng=np.random.default_rng(0)), np.random.default_rng(0)
    function = rt.jit(lambda model, x: x + model.rng.normal(size=2))
    for _ in range(3):
        assert_array_equal(function(model, X), X + twin.normal(size=2))


def test_a_tensor_in_an_attribute_keeps_its_gradient():
    model = Plain(w=rt.Tensor(np.ones(2), requires_grad=True))
    function = rt.jit(lambda model, x: ops.sum(x * model.w))
    assert_array_equal(rt.grad(function(model, X), model.w), X)


def test_callbacks_reach_the_real_objects_and_cause_no_new_trace(compiled):
    model, times = Plain(w=np.ones(2), last=None), np.full(1, -1.0)
    log = []

    def watch(value):
        log.append(model.w)

    function = compiled.jit(
        lambda x: ops.timestamp(ops.callback_injector(x * model.w, watch), times, 0)
    )
    for _ in range(3):
        times[0] = -1
        function(X)
        assert log[-1] is model.w and times[0] == 0
    assert len(log) == 3


def test_a_count_in_a_closure_does_not_cause_a_new_trace():
    count = 0

    def function(x):
        nonlocal count
        count += 1
        return x * WEIGHT

    function = rt.jit(function)
    for x in (X, X, X[:1], X, X[:1]):
        function(x)
    assert count == 2


def program(example):
    """Test that `example(jit)` gives the same results with `rt.jit` as with no compilation."""

    def test():
        assert_array_equal(example(rt.jit), example(lambda function: function), strict=True)

    return test


@program
def test_an_optimiser_in_a_closure_counts_its_steps(jit):
    class Momentum:
        def __init__(self):
            self.w, self.mean, self.steps = np.ones(2), np.zeros(2), 0

        def step(self, gradient):
            self.steps += 1
            self.mean = (self.mean + gradient) / 2
            self.w -= self.mean / 2**self.steps

    optimiser = Momentum()
    step = jit(lambda x: optimiser.step(optimiser.w * x))
    for _ in range(3):
        step(X)
    return [*optimiser.w, optimiser.steps]


@program
def test_plain_values_that_are_written_and_used_stay_current(jit):
    count, options, queue = 0, {"rate": 1.0}, [1, 2, 3]

    def counted(x):
        nonlocal count
        count += 1
        return x * count

    def decayed(x):
        options["rate"] /= 2
        return x * options["rate"]

    functions = map(jit, [counted, decayed, lambda x: x * queue.pop()])
    return [function(X) for function in functions for _ in range(3)]


@program
def test_a_weight_that_the_first_call_makes_is_watched(jit):
    model = Plain(w=None)

    @jit
    def forward(x):
        if model.w is None:
            model.w = np.ones(2)
        return x * model.w

    first = forward(X)
    model.w = model.w * 3
    return first, forward(X)


@program
def test_a_flag_is_set_at_each_call(jit):
    model = Plain()

    @jit
    def evaluate(x):
        model.training = False
        return x

    for model.training in (True, True):
        evaluate(X)
    return model.training


@program
def test_an_object_with_weights_is_found_as_a_key(jit):
    layer = Plain(w=np.ones(2))
    tables = {layer: 2.0}, weakref.WeakKeyDictionary({layer: 3.0})
    return [jit(lambda key, x, t=t: x * key.w * t.get(key, 0.0))(layer, X) for t in tables]


@program
def test_code_that_inspects_an_array_sees_the_array(jit):
    model = Plain(w=np.ones(2), rate=np.float64(2))
    rates = {id(model.w): 2.0}
    functions = [
        lambda x: x + sum(v for v in vars(model).values() if isinstance(v, np.ndarray)),
        lambda x: x * rates.get(id(model.w), 0.0),
        lambda x: x * isinstance(model.rate, float),
    ]
    return [jit(function)(X) for function in functions]


@program
def test_a_context_variable_is_set_at_each_call(jit):
    variable = contextvars.ContextVar("k")
    function = jit(lambda x: variable.set(5) and x)
    for _ in range(2):
        variable.set(2)
        function(X)
    return variable.get()


@program
def test_an_iterator_advances(jit):
    steps = itertools.count(1)
    function = jit(lambda x: x * next(steps))
    return [function(X) for _ in range(3)]


@program
def test_objects_too_deep_to_watch_are_run_as_they_are(jit):
    chain = functools.reduce(lambda tail, _: Plain(tail=tail, k=2), range(2000), None)
    return jit(lambda x: x * chain.tail.k)(X)


@program
def test_changes_behind_pythons_own_objects_are_seen(jit):
    table, held, local = {"k": 1}, Plain(k=1), threading.local()
    proxy, get, reference = MappingProxyType(table), table.get, weakref.ref(held)
    variable, buffer = contextvars.ContextVar("k"), array.array("d", [1])
    ordered, long = OrderedDict.fromkeys([1, 2, 3]), dict.fromkeys(range(2000))

    class Mode(enum.Enum):
        ON = 1

        def scale(self):
            return held.k

    mode = Mode.ON
    functions = [
        jit(lambda x: x * proxy["k"]),
        jit(lambda x: x * get("k")),
        jit(lambda x: x * reference().k),
        jit(lambda x: x * local.k),
        jit(lambda x: x * variable.get()),
        jit(lambda x: x * buffer[0]),
        jit(lambda x: x * [*ordered][-1]),
        jit(lambda x: x * long[7]),
        jit(lambda x: x * mode.scale()),
    ]
    results = []
    for k in (1, 2, 3):
        table["k"] = held.k = local.k = buffer[0] = long[7] = k
        variable.set(k)
        ordered.move_to_end(k)
        results += [function(X) for function in functions]
    return results


def test_a_generator_that_only_the_caller_draws_from_causes_no_new_trace(compiled):
    trainer = Plain(rng=np.random.default_rng(0), w=np.ones(2))
    function = compiled.jit(lambda trainer, x: x * trainer.w)
    for _ in range(3):
        function(trainer, trainer.rng.normal(size=2))
    assert compiled.count == 1


def test_the_first_batch_is_not_kept_alive():
    function, batch = rt.jit(lambda batch: batch["x"] * 2), {"x": np.ones(2)}
    function(batch)
    reference = weakref.ref(batch.pop("x"))
    gc.collect()
    assert reference() is None


def test_objects_of_the_standard_library_are_read():
    options = argparse.Namespace(rate=1.0, w=np.ones(2), log=logging.getLogger("opdsl.test"))
    function = rt.jit(lambda o, x: o.log.debug("step") or x * o.rate * o.w)
    for options.rate in (1.0, 2.0, 2.0):
        options.w += 1
        assert_array_equal(function(options, X), X * options.rate * options.w)


def test_objects_may_contain_themselves_and_be_told_apart_by_identity():
    first, second = Plain(), Plain()
    first.me, second.me = [first], [second]
    table = {first: 1.0, second: 2.0}
    function = rt.jit(lambda key, x: x * table[key.me[0]])
    assert [function(key, X)[0] for key in (first, second)] == [1, 2]


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
def test_a_matrix_keeps_its_product(build_package):
    a = np.matrix([[1.0, 2.0], [3.0, 4.0]])
    assert_array_equal(rt.jit(lambda a: a * a)(a), a @ a)
    assert_array_equal(rt.jit(lambda held: held.a * held.a)(Plain(a=a)), a @ a)
    with pytest.raises(rt.DTypeError, match="trace: a is a matrix"):
        rt.trace(lambda a: a * a, a)
    # An operator treats it as the array that it is, in a raw body too.
    lib = build_package('decl_raw_opr("sq", inputs=["x"], body="output = x * x")')
    assert_array_equal(lib.sq(a), ops.multiply(a, a), strict=True)


def test_threads_never_see_the_vars_of_a_trace():
    model = Plain(w=np.ones(1))
    function = rt.jit(lambda x: x * model.w, steps=["export"])
    with ThreadPoolExecutor(4) as pool:
        sums = pool.map(lambda n: function(np.ones(n % 20)).sum(), range(100))
        assert list(sums) == [n % 20 for n in range(100)]


# Random nested objects. Each kind holds two values, "a" and "b".


def _data(a, b):
    made = Data(a)
    made.b = b
    return made


KINDS = [
    lambda a, b: [a, b],
    lambda a, b: (a, b),
    lambda a, b: deque([a, b]),
    lambda a, b: {"a": a, "b": b},
    lambda a, b: OrderedDict(a=a, b=b),
    lambda a, b: defaultdict(list, a=a, b=b),
    lambda a, b: Plain(a=a, b=b),
    lambda a, b: SimpleNamespace(a=a, b=b),
    Pair,
    Slotted,
    _data,
]


def get(holder, name):
    if isinstance(holder, list | tuple | deque):
        return holder["ab".index(name)]
    return holder[name] if isinstance(holder, dict) else getattr(holder, name)


def put(holder, name, value):
    if isinstance(holder, list | deque | dict):
        holder[name if isinstance(holder, dict) else "ab".index(name)] = value
    elif not isinstance(holder, tuple):
        setattr(holder, name, value)


def random_tree(rng, depth):
    if depth:
        kind = KINDS[rng.integers(len(KINDS))]
        return kind(random_tree(rng, depth - 1), random_tree(rng, depth - 1))
    return rng.normal(size=2) if rng.random() < 0.7 else float(rng.integers(1, 3))


PATHS = [(first, second, third) for first in "ab" for second in "ab" for third in "ab"]


def holder_of(tree, path):
    return functools.reduce(get, path[:-1], tree)


def leaves(tree):
    return [get(holder_of(tree, path), path[-1]) for path in PATHS]


@pytest.mark.parametrize("seed", range(40))
def test_jit_agrees_with_the_function_on_random_objects(seed):
    rng = np.random.default_rng(seed)
    rebound, added, concrete = (PATHS[index] for index in rng.choice(8, 3, replace=False))
    uses_numpy = seed % 4 == 0

    def body(tree, x):
        total = sum(leaf * weight for weight, leaf in enumerate(leaves(tree), 1)) * x
        put(holder_of(tree, rebound), rebound[-1], total / 64)
        if not uses_numpy and hasattr(leaf := get(holder_of(tree, added), added[-1]), "shape"):
            leaf += x
        return total + (np.cos(tree_of_constants.a) if uses_numpy else 0)

    tree_of_constants = Plain(a=rng.normal(size=2))
    ours = random_tree(rng, 3)
    theirs = copy.deepcopy(ours)
    passed = rt.jit(body, steps=["export"])
    closed = rt.jit(lambda x: body(ours, x), steps=["export"])
    for _ in range(6):
        x = rng.normal(size=2)
        assert_array_equal(passed(ours, x) if seed % 2 else closed(x), body(theirs, x))
        for found, wanted in zip(leaves(ours), leaves(theirs), strict=True):
            assert_array_equal(found, wanted, strict=True)
        path, depth = PATHS[rng.integers(8)], rng.integers(3)
        new, scale = random_tree(rng, 2 - depth), rng.random() < 0.5
        for tree in (ours, theirs):
            if scale and hasattr(leaf := get(holder_of(tree, concrete), concrete[-1]), "shape"):
                leaf *= 2
            put(holder_of(tree, path[: depth + 1]), path[depth], copy.deepcopy(new))
        tree_of_constants.a += scale
