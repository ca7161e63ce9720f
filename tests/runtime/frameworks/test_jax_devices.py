"""JAX on two devices, which only a new process can have."""

START = """
import jax
jax.config.update("jax_num_cpu_devices", 2)
import jax.numpy as jnp, numpy as np
from jax.sharding import AxisType, NamedSharding, PartitionSpec as P
from opdsl import ops
import framework_library as lib
"""


def test_a_result_lands_beside_whichever_operand_is_committed(fresh_process):
    fresh_process(f"""{START}
free, second = jnp.ones(2), jax.devices()[1]
held = jax.device_put(free, second)
for function in lib.times, ops.multiply, ops.assert_equal, jax.jit(lib.times):
    for operands in [(free, held), (held, free)] * 3:
        result = function(*operands)
        assert result.committed and result.device == second
    assert not function(free, free).committed
assert ops.zeros_like(held).device == second
""")


def test_gradients_of_a_batch_on_an_explicit_mesh(fresh_process):
    fresh_process(f"""{START}
rng = np.random.default_rng(0)
mesh = jax.make_mesh((2,), ("batch",), (AxisType.Explicit,))
cases = [
    (ops.matmul, (4, 3), (3, 2)),
    (ops.tensordot, (4, 2, 3), (2, 3, 2)),
    (ops.vecdot, (4, 3), (3,)),
    (ops.conv2d, (4, 2, 3, 3), (3, 2, 2, 2)),
    (lambda x, w: ops.max_pool2d(x * w, 2) + ops.avg_pool2d(x * w, 2), (4, 4, 4), (4,)),
    (lambda x, w: ops.layer_norm(x, w, w), (4, 3), (3,)),
    (lambda x, w: ops.take(w, ops.argmax(x, axis=1), axis=0), (4, 3), (3, 2)),
    (lambda x, w: ops.pad(ops.sort(x * w), ((0, 0), (1, 1))), (4, 3), (3,)),
    (lambda x, w: lib.weigh(lib.times(x, w), w)[0], (4, 3), (3,)),
]
for number, (function, *shapes) in enumerate(cases):
    x, w = (rng.normal(size=shape).astype("float32") for shape in shapes)
    loss = lambda x, w: (function(x, w) ** 2).sum()
    wanted = jax.jit(jax.grad(loss, (0, 1)))(x, w)
    gradient = jax.grad(loss, (0, 1))
    split = jax.device_put(x, NamedSharding(mesh, P("batch")))
    with jax.set_mesh(mesh):
        found = jax.jit(gradient)(split, w)
    assert found[0].sharding.spec[0] == "batch" and not any(found[1].sharding.spec)
    for pair in zip(found, wanted):
        np.testing.assert_allclose(*pair, rtol=1e-4, atol=1e-4)

x, w = (rng.normal(size=shape).astype("float32") for shape in [(4, 3), (3, 2)])
split = jax.device_put(x, NamedSharding(mesh, P("batch")))
for transform in [
    lambda f: jax.grad(f, 1),
    lambda f: jax.jit(jax.hessian(f, 1)),
    lambda f: jax.jit(jax.vmap(jax.grad(f, 1), (0, None))),
    lambda f: jax.jit(jax.grad(lambda x, w: jax.vmap(f, (0, None))(x, w).sum(), 1)),
    lambda f: jax.jit(jax.grad(lambda x, w: jax.grad(f, 1)(x, w).sum(), 1)),
]:
    wanted = transform(lambda x, w: ((x @ w) ** 2).sum())(x, w)
    with jax.set_mesh(mesh):
        found = transform(lambda x, w: (ops.matmul(x, w) ** 2).sum())(split, w)
    np.testing.assert_allclose(found, wanted, rtol=1e-4, atol=1e-4)
found = jax.jit(jax.grad(lambda x, w: ops.matmul(x, w).sum(), 1))(split, w)  # with no mesh set
np.testing.assert_allclose(found, x.T @ np.ones((4, 2)), rtol=1e-4)
""")
