"""The operator behind a function in the dialect."""

from __future__ import annotations

import contextlib
import copy
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, ParamSpec, TypedDict, TypeVar, cast

from ..arrays.graph import GraphBuilder
from ..binding import Operator
from ..core import foreign
from ..core.composite import Composite
from ..core.fields import Field
from ..core.structs import Struct, as_keywords
from ..errors import OpError
from .invocation import Invocation, labelled_by
from .kernels import Adapted
from .mgb import Config

_Function = TypeVar("_Function", bound=Callable[..., Any])
_Parameters = ParamSpec("_Parameters")
_Result = TypeVar("_Result")


class Options(TypedDict, total=False):
    name: str | None
    comp_node: str | None
    config: Config | None
    comp_graph: GraphBuilder | None


class Declaration(Operator):
    """An operator that also takes options and structs. `keep` picks among the kernel's results."""

    def __init__(
        self,
        name: str,
        inputs: Sequence[str] = (),
        *,
        fields: Sequence[Field] = (),
        params: Mapping[str, type[Struct]] | None = None,
        keep: Sequence[int] | None = None,
        has_out_dtype: bool = False,
        have_config: bool = True,
        **rules: Any,
    ) -> None:
        self.params = params or {}
        self.keep = keep
        self.has_out_dtype = has_out_dtype
        self.option_names = (*(Options.__annotations__ if have_config else ()), *self.params)
        self.struct_of = {
            field: struct
            for struct in reversed([*self.params.values()])
            for field in struct._converters
        }
        self._composite = Composite(name, fields=fields, deprecated=rules.get("deprecated"))
        # Formulas can name a struct's field, unless an input or another field hides it.
        hidden = {*(each.strip("*?") for each in inputs), *(field.name for field in fields)}
        every_field = [*fields, *(Field(f, object) for f in self.struct_of if f not in hidden)]
        # A body may pass on any arrays at all.
        super().__init__(name, inputs or ["*inputs"], fields=every_field, **rules)
        self._adapt()

    def register(self, *arguments: Any) -> None:
        super().register(*arguments)
        self._adapt()

    def _adapt(self) -> None:
        self.implementation = Adapted(self.implementation, has_out_dtype=self.has_out_dtype)

    def convert(self, *values: Any) -> tuple[Any, ...]:
        return self._composite.convert(*values)

    def binds(self, function: _Function) -> _Function:
        """A call gets its own copy of each struct, which its body or its node may keep."""

        @functools.wraps(function)
        def entry(*args: Any, **kwargs: Any) -> Any:
            if not foreign.dynamo_is_tracing():
                return function(*map(_own, args), **{k: _own(v) for k, v in kwargs.items()})
            # torch.compile cannot read a body, so it records the call whole, with structs by value.
            pairs = [
                (type(value), as_keywords(value)) if isinstance(value, Struct) else (None, value)
                for value in (*args, *kwargs.values())
            ]
            return foreign.hooks.call_in_dynamo(self, "_replay", (function, pairs, tuple(kwargs)))

        return super().binds(cast(_Function, entry))

    def _replay(self, function: Any, pairs: Sequence[Any], keywords: Sequence[str]) -> Any:
        values = [struct(**value) if struct else value for struct, value in pairs]
        count = len(values) - len(keywords)
        return function(*values[:count], **dict(zip(keywords, values[count:], strict=True)))

    def wraps(self, body: Callable[_Parameters, _Result]) -> Callable[_Parameters, _Result]:
        """Make a raw operator's function, which can be given a kernel all the same."""
        return self.binds(self._composite.wraps(body))

    @contextlib.contextmanager
    def begin(
        self,
        options: Mapping[str, Any],
        keywords: Mapping[str, Any] | None = None,
        *,
        dtype: Any = None,
    ) -> Iterator[Invocation]:
        """Start a call. `keywords` are the structs' fields, as the caller gave or left them."""
        try:
            call = Invocation(self, options, keywords or {}, dtype)
            with labelled_by(call.config):
                yield call
        except OpError as error:
            error._within(self.name)
            raise


def _own(value: Any) -> Any:
    return copy.copy(value) if isinstance(value, Struct) else value
