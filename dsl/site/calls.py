"""An operator's call for each framework, made from its own example where it has one."""

from __future__ import annotations

import ast
import doctest
import re
from collections.abc import Iterator, Sequence

from ..dtype_names import needs_64_bits
from ..emit.blocks import Block, Entry, Listing, blocks, literal
from ..model import Operator, Registry
from ..support import FRAMEWORKS, Way, cell
from .examples import complete

# Each framework's import, and its function that makes an array.
_ARRAYS = {
    "torch": ("import torch", "torch.asarray"),
    "jax": ("import jax.numpy as jnp", "jnp.asarray"),
    "dask": ("import dask.array as da", "da.asarray"),
}
_ARRAY, _RNG = "_opdsl_array_", "_opdsl_rng_"
# Once an example names one of these, its values may be other arrays than NumPy's.
_OTHER_ARRAYS = re.compile(r"\b(?:opdsl|torch|jax|jnp|dask|da)\b")
_X64 = 'jax.config.update("jax_enable_x64", True)'


def calls(op: Operator, registry: Registry, imports: Sequence[str]) -> Iterator[Block]:
    """A script that runs as it stands or, with no example to give it values, just the call."""
    above, call = _example_call(op) or (None, _bare_call(op))
    template = _template(call, op)
    *_, example = complete([above or "", f">>> {template}"], imports, thorough=True)
    assert example is not None
    for framework, (module, function) in _ARRAYS.items():
        if cell(op, registry, framework, "values").way is Way.NO:
            continue
        rng = "jax.random.key(0)" if framework == "jax" else "0"
        code = template.replace(_ARRAY, function).replace(_RNG, rng)
        if above is None:
            yield Entry(FRAMEWORKS[framework], blocks(literal(code)))
            continue
        wide = framework == "jax" and needs_64_bits(op)
        modules = ["import jax"] * (wide or (framework == "jax" and op.random)) + [module]
        lines = dict.fromkeys([*modules, *example.imports, "", *[_X64] * wide])
        script = "\n".join([*lines, example.setup + code])
        yield Entry(FRAMEWORKS[framework], (Listing(script),))


def _example_call(op: Operator) -> tuple[str, ast.Call] | None:
    """The first plain call in the examples that has arrays, and the doctest that leads up to it."""
    try:
        examples = doctest.DocTestParser().get_examples(op.examples.value if op.examples else "")
        trees = [ast.parse(example.source) for example in examples]
    except (SyntaxError, ValueError, RecursionError):  # which `opdsl test` reports
        return None
    above = ""
    for example, tree in zip(examples, trees, strict=True):
        if _OTHER_ARRAYS.search(example.source):
            break
        if example.exc_msg is not None or example.options.get(doctest.SKIP):
            continue
        # A call may use a variable that its own line defines, which would be left behind.
        stands_alone = len(tree.body) == 1 and ":=" not in example.source
        for call in _unconditional_calls(tree) if stands_alone else ():
            if ast.unparse(call.func) == op.name and _takes_arrays(call, op):
                return above, call
        above += ">>> " + example.source.rstrip().replace("\n", "\n... ") + "\n"
    return None


def _unconditional_calls(node: ast.AST) -> Iterator[ast.Call]:
    """Those that stand in no loop, function or other scope, whose variables they might use."""
    if isinstance(node, ast.Call):
        yield node
    if isinstance(node, ast.Module) or {"body", "generators"}.isdisjoint(node._fields):
        for child in ast.iter_child_nodes(node):
            yield from _unconditional_calls(child)


def _takes_arrays(call: ast.Call, op: Operator) -> bool:
    starred = any(isinstance(each, ast.Starred) for each in call.args)
    writes = any(keyword.arg in ("out", None) for keyword in call.keywords)
    return not (starred or writes) and bool(_array_places(call, op))


def _bare_call(op: Operator) -> ast.Call:
    inputs = [
        f"[{each.name}_0, {each.name}_1]" if each.variadic else each.name
        for each in op.inputs
        if each.default is None
    ]
    fields = [f"{field.name}={field.name}" for field in op.fields if field.required]
    call = ast.parse(f"{op.name}({', '.join([*inputs, *fields])})", mode="eval").body
    assert isinstance(call, ast.Call)
    return call


def _array_places(call: ast.Call, op: Operator) -> list[tuple[list[ast.expr], int]]:
    """Each array among the arguments, as the list that holds it and its index there."""
    places: list[tuple[list[ast.expr], int]] = []
    # Only the first argument of a raw operator is likely to be one. NumPy's arrays may join it.
    count = 1 if op.raw else len(call.args) if op.inputs[-1].variadic else len(op.inputs)
    for index, argument in enumerate(call.args[:count]):
        input = op.inputs[min(index, len(op.inputs) - 1)]
        is_list = input.variadic and len(call.args) == index + 1
        if isinstance(argument, ast.List | ast.Tuple) and (is_list or not _is_literal(argument)):
            places += [(argument.elts, i) for i in range(len(argument.elts))]
        elif not (input.type or is_list):
            places.append((call.args, index))
    return [(held, i) for held, i in places if _may_be_array(held[i])]


def _may_be_array(node: ast.expr) -> bool:
    return isinstance(node, ast.List) or not _is_literal(node)


def _is_literal(node: ast.expr) -> bool:
    """Python's own data, in which NumPy's constants such as `np.nan` may stand."""
    if isinstance(node, ast.List | ast.Tuple):
        return all(map(_is_literal, node.elts))
    names = (each for each in ast.walk(node) if isinstance(each, ast.Name | ast.Call))
    return all(isinstance(each, ast.Name) and each.id == "np" for each in names)


def _template(call: ast.Call, op: Operator) -> str:
    """The call, with blanks for what differs between the frameworks."""
    for held, index in _array_places(call, op):
        data = held[index]
        match data:
            case ast.Call(ast.Attribute(ast.Name("np"), "array"), [ast.List() as values], []):
                data = values if _is_literal(values) else data
        if isinstance(data, ast.List) and needs_64_bits(op):  # PyTorch would make it float32
            data = ast.Call(ast.Name("np.array"), [data], [])
        held[index] = ast.Call(ast.Name(_ARRAY), [data], [])
    if op.random:
        call.keywords = [keyword for keyword in call.keywords if keyword.arg != "rng"]
        call.keywords.append(ast.keyword("rng", ast.Name(_RNG)))
    return ast.unparse(call)
