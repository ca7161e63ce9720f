"""`_helper`: the conversions that bodies in MegEngine's dialect call."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, TypeVar

import numpy as np

from ..arrays.graph import GraphBuilder, Var, graph_of
from ..core import backends
from ..core.backends import is_host_data
from ..core.builtins import builtin
from ..core.fields import Field
from ..core.operator import variadic_members
from ..core.rules import as_list
from ..core.structs import Struct, is_default
from ..errors import ParamError

_Struct = TypeVar("_Struct", bound=Struct)

_NO_AXIS = 7
_SHAPE = Field("a shape", int | tuple[int, ...])


class Helper:
    """`_helper` during one call of the function `name`, which may have been given a graph."""

    def __init__(self, name: str, graph: GraphBuilder | None) -> None:
        self._name = name
        self._graph = graph

    def canonize_input_vars(
        self, inputs: Any, *, comp_graph: GraphBuilder | None = None, config: object = None
    ) -> list[Any]:
        """A list of array values. One nested list is opened, and constants join the graph."""
        values = (inputs,) if backends.is_array(inputs) else tuple(inputs)
        return as_arrays(self._name, variadic_members(values), comp_graph or self._graph)

    def canonize_reshape(
        self,
        inputs: Iterable[Any],
        *,
        comp_graph: GraphBuilder | None = None,
        config: object = None,
    ) -> list[Any]:
        source, shape = inputs
        return as_arrays(self._name, [source, self._shape_array(shape)], comp_graph or self._graph)

    def canonize_shape_input(
        self,
        inputs: Iterable[Any],
        *,
        comp_graph: GraphBuilder | None = None,
        config: object = None,
    ) -> list[Any]:
        (shape,) = inputs
        return as_arrays(self._name, [self._shape_array(shape)], comp_graph or self._graph)

    def cvt_to_opr_param_def(
        self, param: Any, struct: type[_Struct], kwargs: dict[str, Any]
    ) -> _Struct:
        """An instance passes, another value fills a lone field, and None takes from `kwargs`."""
        given = [field for field in struct._converters if field in kwargs]
        if param is None:
            return struct(**{field: kwargs.pop(field) for field in given})
        if given:
            problem = f"got {', '.join(given)} as well as a whole {struct.__name__}; give just one"
            raise ParamError(self._name, problem)
        if isinstance(param, struct):
            return param
        if len(struct._converters) != 1 or isinstance(param, Struct):
            raise ParamError(self._name, f"needs a params.{struct.__name__}, got {param!r}")
        return struct(**dict.fromkeys(struct._converters, param))

    def cvt_to_reshape_unspec_axis(self, axis_param: Any, shape: Any) -> Any:
        """Set the struct's `axis` to the place of the -1 in a shape that is known now."""
        if isinstance(shape, np.ndarray):
            shape = shape.tolist()
        sizes = as_list(shape)
        places = [i for i, size in enumerate(sizes) if is_host_data(size) and size == -1]
        if len(places) > 1:
            raise ParamError(self._name, f"only one size may be -1, got the shape {shape}")
        if is_default(type(axis_param), "axis", axis_param.axis):
            axis_param.axis = _NO_AXIS
        for place in places:
            if axis_param.axis not in (_NO_AXIS, place):
                problem = f"the shape has -1 at axis {place}, but axis {axis_param.axis} was given"
                raise ParamError(self._name, problem)
            if place == _NO_AXIS:
                raise ParamError(self._name, f"-1 cannot stand at axis {place}, which means none")
            axis_param.axis = place
        return axis_param

    def cvt_to_vector_of_shape(self, shapes: Iterable[Any]) -> list[tuple[int, ...]]:
        return [self._sizes(shape) for shape in shapes]

    def _sizes(self, shape: Any) -> tuple[int, ...]:
        sizes = _SHAPE.convert(self._name, shape)
        return sizes if isinstance(sizes, tuple) else (sizes,)

    def _shape_array(self, shape: Any) -> Any:
        """One integer for each axis. A size may itself be a value that is computed later."""
        if not is_host_data(shape):
            return shape if shape.ndim else flattened(shape)
        if isinstance(shape, tuple | list) and not all(map(is_host_data, shape)):
            return builtin("concat")([self._shape_array(size) for size in shape])
        return np.array(self._sizes(shape), np.int64)


def as_arrays(name: str, values: Iterable[Any], graph: GraphBuilder | None) -> list[Any]:
    """Each value as an array, and in `graph` or that of the vars among them. None stays None."""
    arrays = [
        backends.as_numpy(name, f"input {position}", value)
        if value is not None and is_host_data(value)
        else value
        for position, value in enumerate(values)
    ]
    own = graph_of(name, arrays)
    if graph and own and graph is not own:
        raise ParamError(name, "its vars do not belong to comp_graph")
    if graph := graph or own:
        for value in arrays:
            if not is_host_data(value) and not isinstance(value, Var):
                raise ParamError(name, f"cannot put a {type(value).__name__} in a graph")
        return [graph.constant(a) if isinstance(a, np.ndarray) else a for a in arrays]
    return arrays


def flattened(array: Any) -> Any:
    return builtin("reshape")(array, (-1,))
