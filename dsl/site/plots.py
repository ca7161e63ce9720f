"""Plots of the element-wise operators, computed by running them.

Kernels run in another process, `opdsl.conformance.plots`, so one that exits, crashes or hangs
costs only its plot. A plot is kept until code that it may depend on changes.
"""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

from ...common.files import exact_digest
from ..diagnostics import Diagnostic, Problem
from ..emit import source
from ..emit.package import package_files
from ..model import Constant, Field, Operator, Registry
from ..writer import write_tree
from . import drawing

SECONDS_FOR_A_PLOT = 10
_HANGS_WAITED_FOR = 3

# The dtypes to plot in, the best first, each with the kinds that hold it.
_DTYPES = {
    "float64": ("real floating", "numeric", "any"),
    "float32": (),
    "float16": (),
    "int64": ("integral", "signed integer"),
    "int32": (),
    "int16": (),
    "int8": (),
    "uint8": ("unsigned integer",),
}
# A declaration that is a statement of its own can matter to no other operator.
_DECLARATION = re.compile(r"^decl_(?:raw_)?opr\(.*(?:\n(?:[ \t)].*|$))*\n?", re.MULTILINE)

_Json = dict[str, Any]


def draw_plots(
    registry: Registry, store: Path, progress: Callable[[str, int, int], None]
) -> tuple[dict[str, str], list[Diagnostic]]:
    """The HTML of each plot by operator, and the failures. `store` is the cache's file."""
    jobs = {op.name: job for op in registry.ops.values() if (job := _job(op))}
    split = cache(partial(_split_source, registry))
    specs = {group.file for group in registry.groups}
    helpers = _digest(sorted(item for item in registry.sources.items() if item[0] not in specs))
    data = _digest({name: exact_digest(each) for name, each in registry.data_files.items()})
    keys = {
        name: _digest([job, helpers, data, *_code(registry, name, split)])
        for name, job in jobs.items()
    }

    stored = _read_store(store)
    plots = {key: stored["plots"][key] for key in keys.values() if key in stored["plots"]}
    missing = [job for name, job in jobs.items() if keys[name] not in plots]
    failures = []
    for done, (job, answer) in enumerate(_sample(registry, missing), 1):
        op = registry.ops[job["name"]]
        stored["files"] |= answer.get("files", {})
        if "error" in answer and job["declared"] and not job["fields"]:
            message = f"cannot plot {op.name}: {answer['error']}"
            help = "the page has no plot; `opdsl test` runs the operator and says more"
            failures.append(Diagnostic(Problem.PLOT_FAILED, message, op.location, help))
        else:  # an operator may rightly refuse a call that was only our guess
            plots[keys[op.name]] = _figure(op, job, answer) if answer.get("outputs") else ""
        progress("plotting", done, len(missing))
    store.parent.mkdir(parents=True, exist_ok=True)
    store.write_text(json.dumps({"files": stored["files"], "plots": plots}), "utf-8")
    return {name: plots[key] for name, key in keys.items() if plots.get(key)}, failures


def _job(op: Operator) -> _Json | None:
    """What to sample, if `op` may be element-wise: the sampler tests one that does not say."""
    if not op.public or op.side_effect or len(op.inputs) != 1 or op.inputs[0].variadic:
        return None
    inlined = op.shape is None and any(kernel.portable for kernel in op.kernels)
    composite = op.raw and op.body is not None and not op.dialect
    if not (composite or inlined or (op.shape == "elementwise" and op.kernels)):
        return None
    accepts = {kind for group in op.dtypes for kind in group.accepts} or {"any"}
    dtype = next((name for name, kinds in _DTYPES.items() if accepts & {name, *kinds}), None)
    fields = {field.name: _guess(field) for field in op.fields if field.required}
    if dtype is None or None in fields.values():
        return None
    low, high = op.inputs[0].domain or (-4, 4)
    return {
        "name": op.name,
        "dtype": dtype,
        "domain": [low, high],
        "fields": fields,
        "declared": op.shape == "elementwise",
        "derivative": op.formulas is None or any(formula.code for formula in op.formulas),
    }


def _guess(field: Field) -> Constant:
    """A value to draw with, for a field that has no default."""
    if field.type.kind not in ("int", "float"):
        return False if field.type.kind == "bool" else next(iter(field.type.choices), None)
    value = 2 if field.type.kind == "int" else 0.5
    value = value if field.min is None else max(value, field.min)
    return value if field.max is None else min(value, field.max)


def _figure(op: Operator, job: _Json, answer: _Json) -> str:
    x = op.inputs[0].name
    values = {field.name: job["fields"].get(field.name, field.default) for field in op.fields}
    arguments = ", ".join([x, *(f"{k}={source.literal(v)}" for k, v in values.items())])
    curves = []
    for index, output in enumerate(answer["outputs"]):
        part = f"[{index}]" if len(answer["outputs"]) > 1 else ""
        curves.append(("value", f"{op.name}({arguments}){part}", output["value"]))
        if output["derivative"]:
            curves.append(("derivative", f"d {op.name}{part} / d{x}", output["derivative"]))
    return drawing.figure(answer["xs"], curves, discrete="int" in job["dtype"])


def _sample(registry: Registry, jobs: list[_Json]) -> Iterator[tuple[_Json, _Json]]:
    """Each job with its answer. When a job ends the sampler, a new one takes over the rest."""
    if not jobs:
        return
    with tempfile.TemporaryDirectory(prefix="opdsl-") as folder:
        write_tree(Path(folder), package_files(_part(registry, (job["name"] for job in jobs))))
        done = hangs = 0
        while done < len(jobs) and hangs < _HANGS_WAITED_FOR:
            with _start_sampler(folder, jobs[done:]) as sampler:
                since = time.monotonic()
                for line in sampler.stdout or ():
                    yield jobs[done], json.loads(line)
                    done, since = done + 1, time.monotonic()
            if done < len(jobs):
                hung = time.monotonic() - since >= SECONDS_FOR_A_PLOT
                slow = f"it did not finish in {SECONDS_FOR_A_PLOT} seconds"
                ended = f"it ended the process, with status {sampler.returncode}"
                yield jobs[done], {"error": slow if hung else ended}
                done, hangs = done + 1, hangs + hung
        for job in jobs[done:]:
            yield job, {"error": f"it was not tried, since {hangs} operators before it hung"}


def _start_sampler(folder: str, jobs: list[_Json]) -> subprocess.Popen[bytes]:
    request = Path(folder, "request.json")
    request.write_text(json.dumps({"jobs": jobs, "seconds": SECONDS_FOR_A_PLOT}), "utf-8")
    return subprocess.Popen(
        [sys.executable, "-B", "-P", "-m", "opdsl.conformance.plots", request],
        env={**os.environ, "PYTHONPATH": os.pathsep.join([*filter(None, sys.path), os.getcwd()])},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
    )


def _with_callees(registry: Registry, names: Iterable[str]) -> dict[str, Operator]:
    """The named operators, and those that their bodies and formulas call, at any depth."""
    found: dict[str, Operator] = {}
    waiting = list(names)
    while waiting:
        name = waiting.pop()
        op = registry.ops.get(name) or registry.ops.get(name.removesuffix("_"))
        if op and op.name not in found:
            found[op.name] = op
            codes = [op.body, *(formula.code for formula in op.formulas or ())]
            if dialect := op.dialect:
                codes += dialect.local_defs, dialect.canonize_args
                codes += (code for _, code in dialect.conversions)
            waiting += (callee for code in codes if code for callee in code.operators)
    return found


def _part(registry: Registry, names: Iterable[str]) -> Registry:
    ops = _with_callees(registry, names)
    groups = (
        replace(group, operators=tuple(name for name in group.operators if name in ops))
        for group in registry.groups
    )
    return replace(registry, ops=ops, groups=tuple(group for group in groups if group.operators))


def _code(
    registry: Registry, name: str, split: Callable[[str], tuple[str, dict[int, str]]]
) -> Iterator[object]:
    """The text in the specs that can affect what the operator `name` computes."""
    for op in _with_callees(registry, [name]).values():
        shared, declarations = split(op.location.file)
        yield op.name, shared, declarations.get(op.location.line)


def _split_source(registry: Registry, file: str) -> tuple[str, dict[int, str]]:
    """A digest of a spec without its declarations, and those by each of their lines."""
    text = registry.sources[file]
    declarations: dict[int, str] = {}
    line, position = 1, 0
    for found in _DECLARATION.finditer(text):
        line += text.count("\n", position, found.start())
        position = found.start()
        lines = range(line, line + found[0].rstrip().count("\n") + 1)
        declarations |= dict.fromkeys(lines, found[0].rstrip())
    return _digest(_DECLARATION.sub("", text)), declarations


def _read_store(store: Path) -> _Json:
    """The stored plots, unless a module that the sampler imported has changed since."""
    with contextlib.suppress(OSError, ValueError, LookupError, TypeError, AttributeError):
        stored = json.loads(store.read_text("utf-8"))
        if all(os.stat(path).st_mtime_ns == then for path, then in stored["files"].items()):
            return {"files": stored["files"], "plots": dict(stored["plots"])}
    return {"files": {drawing.__file__: os.stat(drawing.__file__).st_mtime_ns}, "plots": {}}


def _digest(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()
