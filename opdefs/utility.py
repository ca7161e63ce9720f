"""Utilities

Operators that steer the compiler, watch a run or edit a gradient. Unless its page says otherwise,
each returns a view of its first input and passes the gradient to that input alone.

In a graph, an operator with a side effect runs only if an output depends on it, which
:func:`virtual_dep` arranges. Under ``trace`` and ``jit``, every such call is kept.

They take the arrays of PyTorch, JAX and Dask too, as each one's page says. Under a framework's
``vmap``, one with a side effect runs for each member in turn.
"""

from opdsl.dsl import Doc, Field, decl_opr, decl_raw_opr

# None of these has a kernel or a body: the runtime binds its own to their names and inputs.

decl_opr(
    "Identity",
    desc="""Give the same elements as a value of their own.

    The optimiser keeps it, so a gradient can be taken with respect to this one use of ``src``.
    """,
    inputs=[Doc("src", "Any array.")],
    view=True,
    examples="""
    >>> identity(np.array([1.0, 2.0]))
    array([1., 2.])
    """,
    see_also=["set_grad"],
)

decl_opr(
    "AssertEqual",
    desc=r"""Raise ``UnequalError`` unless two arrays agree, and return the first.

    The arrays broadcast. The error is absolute for small values and relative for large ones:

    .. math:: \max_i \frac{|e_i - g_i|}{\max(1, \min(|e_i|, |g_i|))}

    NaN never agrees, and equal infinities do. Integers are compared exactly.
    """,
    inputs=[Doc("expect", "The right values."), Doc("get", "The values to check.")],
    params=[
        Field("maxerr", float, 1e-4, "The largest error that passes.", min=0),
        Field("verbose", bool, False, "Print the error, whether or not it passes."),
    ],
    view=True,
    side_effect=True,
    samples=lambda rng: [((x := rng.normal(size=(2, 3)), x + 1e-5), {"maxerr": 0.1})],
    examples="""
    >>> assert_equal(np.array([1000.0]), np.array([1000.05]))
    array([1000.])
    """,
    see_also=["virtual_dep"],
)

decl_raw_opr(
    "virtual_dep",
    desc="Compute every member of a list, then pass on the first.",
    inputs=[Doc("symvars", "A non-empty list of arrays.")],
    samples=lambda rng: [(([rng.normal(size=3), rng.normal(size=2)],), {})],
    examples="""
    >>> virtual_dep([np.array([1, 2]), np.zeros(5)])
    array([1, 2])
    """,
    see_also=["assert_equal", "callback_injector", "timestamp"],
)

decl_raw_opr(
    "timestamp",
    desc="""Note the time at which ``input`` has been computed.

    It writes seconds since the first timestamp of the same run, which reads 0. Eager calls count
    from the first one in the process.
    """,
    inputs=[
        Doc("input", "The array to wait for."),
        Doc("dest", "A writable NumPy array of floats, with one dimension."),
        Doc("dest_off", "Where in ``dest`` to write.", "int"),
    ],
    examples="""
    >>> times = np.full(2, -1.0)
    >>> timestamp(np.ones(2), times, 1)
    array([1., 1.])
    >>> times >= 0
    array([False,  True])
    """,
    see_also=["virtual_dep"],
)

decl_raw_opr(
    "shape_hint",
    desc="""Tell the compiler which shape to prepare its memory plan for.

    Other shapes still give the right result. Where a size is already known it wins, with a warning
    if the hint differs.
    """,
    inputs=[
        Doc("input", "An array with unknown dimensions."),
        Doc("shape", "The likely size of each dimension.", "list of int"),
        Doc(
            "is_const",
            "Make it a promise: the result has this shape, and any other raises ``ShapeError``.",
            "bool",
            "False",
        ),
    ],
    samples=lambda rng: [((rng.normal(size=(2, 3)), (2, 3), flag), {}) for flag in (False, True)],
    examples="""
    >>> shape_hint(np.ones(2), [2], is_const=True)
    array([1., 1.])
    """,
)

decl_raw_opr(
    "callback_injector",
    desc="Call a function with the value of ``src``, once in each run.",
    inputs=[
        Doc("src", "The array to watch."),
        Doc(
            "cb",
            "Gets an object with ``shape``, ``dtype`` and ``get_value()``, which gives a copy.",
            "callable",
        ),
    ],
    samples=lambda rng: [((rng.normal(size=3), repr), {})],
    examples="""
    >>> y = callback_injector(np.array([3, 4]), lambda value: print(value.get_value()))
    [3 4]
    """,
    see_also=["virtual_dep"],
)

decl_raw_opr(
    "set_grad",
    desc="""Replace the gradient that flows to ``src`` through this use.

    Other uses of ``src`` still add theirs. Inside the getter, ``grad(graph.grad_target, y)`` gives
    what has reached this operator's output ``y``; any other nested gradient raises ``GradError``.

    A framework's forward mode raises. ``jax.jit`` and ``torch.compile`` run the getter only as they
    trace. ``torch.compile`` does so before ``y`` is set, so a getter that reads ``y`` raises there.
    """,
    inputs=[
        Doc("src", "The array whose gradient to replace."),
        Doc(
            "grad_getter",
            "Runs while the gradient is built, with no argument or with the graph, and returns the "
            "new gradient. ``None``, as getter or result, gives no gradient.",
            "callable or None",
        ),
    ],
    examples="""
    >>> from opdsl import runtime as rt
    >>> x = rt.Tensor([1.0, 2.0], requires_grad=True)
    >>> y = set_grad(x, lambda graph: -rt.grad(graph.grad_target, y))
    >>> rt.grad(sum(3 * y), x)
    Tensor([-3., -3.])
    """,
    see_also=["virtual_loss", "identity"],
)

decl_raw_opr(
    "virtual_loss",
    desc="""Make a scalar whose gradients are given, and which has no value.

    Reading or compiling it raises. An array that is listed twice gets the sum of its gradients.
    """,
    inputs=[
        Doc("ys", "A list of arrays."),
        Doc("y_grads", "The gradient of each, in its shape."),
    ],
    examples="""
    >>> from opdsl import runtime as rt
    >>> x = rt.Tensor([1.0, 2.0], requires_grad=True)
    >>> rt.grad(virtual_loss([x * x], [np.array([1.0, 10.0])]), x)
    Tensor([ 2., 40.])
    """,
    see_also=["set_grad"],
)

decl_opr(
    "MarkNoBroadcastElemwise",
    desc="""Forbid element-wise operators to broadcast the result.

    One that would raises ``ShapeError``. In return, the gradient needs no sum back to its shape.
    """,
    inputs=[Doc("src", "The array to mark.")],
    view=True,
    examples="""
    >>> add(mark_no_broadcast_elemwise(np.ones(2)), 1)
    array([2., 2.])
    """,
)

decl_opr(
    "PersistentOutputStorage",
    desc="""Copy into storage that outlives the run.

    Each call of a compiled function returns the same memory, and overwrites the last call's
    result. An eager call makes a plain copy.
    """,
    inputs=[Doc("inp", "The array to copy.")],
    params=[Field("share_key", int, -1, "Equal keys other than -1 share storage in one graph.")],
    side_effect=True,
    examples="""
    >>> persistent_output_storage(np.array([1.0, 2.0]))
    array([1., 2.])
    """,
    see_also=["require_input_dynamic_storage"],
)

decl_opr(
    "RequireInputDynamicStorage",
    desc="Keep ``inp`` out of the memory plan, so that each run allocates it anew.",
    inputs=[Doc("inp", "Any array.")],
    view=True,
    examples="""
    >>> require_input_dynamic_storage(np.array([1.0, 2.0]))
    array([1., 2.])
    """,
    see_also=["persistent_output_storage"],
)
