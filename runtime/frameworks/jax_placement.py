"""Where results go: on which device, and how they are sharded over an explicit mesh."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax.sharding import NamedSharding, PartitionSpec


def beside(operands: Sequence[Any], results: Sequence[Any]) -> list[jax.Array]:
    """Put NumPy's results where JAX would have computed them: with an operand that is committed."""
    homes = (x.device for x in operands if getattr(x, "committed", False) and len(x.devices()) == 1)
    device = next(homes, None)
    return [jax.device_put(result, device) for result in results]


def explicit_mesh(arrays: Sequence[Any]) -> Any:
    """The mesh over which the type of one of the arrays says that it is sharded, or None."""
    shardings = (jax.typeof(array).sharding for array in arrays if array is not None)
    return next((each.mesh for each in shardings if any(each.spec)), None)


def spec_like(operands: Sequence[Any], shape: Sequence[Any]) -> PartitionSpec:
    """Shard a result as an operand is, in the leading dimensions that they have in common."""
    for operand in operands:
        spec = []
        if operand is not None:
            sizes = zip(operand.shape, shape, jax.typeof(operand).sharding.spec, strict=False)
            for size, wanted, axes in sizes:
                if size != wanted:
                    break
                spec.append(axes)
        if any(spec):
            return PartitionSpec(*spec)
    return PartitionSpec()


def left_to_xla(
    function: Callable[..., Any], mesh: Any, specs: Sequence[PartitionSpec]
) -> Callable[..., Any]:
    """The function, with XLA choosing how all but its results are sharded.

    On an explicit mesh JAX wants an `out_sharding` for many steps, which no kernel or formula has.
    """
    shardings = [NamedSharding(mesh, spec) for spec in specs]
    automatic: Callable[..., Any] = jax.sharding.auto_axes(
        function, axes=mesh.explicit_axes, out_sharding=shardings
    )
    return automatic
