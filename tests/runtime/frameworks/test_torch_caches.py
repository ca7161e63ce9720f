"""What one process leaves in PyTorch's disk caches must not mislead the next."""

import json
from pathlib import Path

from opdsl.dsl.build import build
from opdsl.dsl.settings import Settings

SPECS = {
    "dtype": """decl_opr("f", inputs=["x"], kernel=lambda x: (5 * x).astype("float{bits}"),
        shape="elementwise", out_dtype="float{bits}", grad={{"x": "grad"}})""",
    "shape": """decl_opr("f", inputs=["x"], kernel=lambda x: x.repeat({n}),
        shape="(n) -> ({n} * n)", grad={{"x": "grad[::{n}]"}})""",
    "formula": """decl_opr("f", inputs=["x"], kernel=lambda x: x + 1,
        shape="elementwise", grad={{"x": "{n} * grad"}})""",
    "portable": """decl_opr("f", inputs=["x"], kernel=lambda x, *, xp: x * {n},
        shape="elementwise", grad={{"x": "grad"}})""",
}

# Each graph is given to the real caches. One calls a function, and one `torch.ops`, as a loaded
# program does.
SCRIPT = """
import importlib, json, sys, torch
from torch._dynamo.utils import counters
from opdsl import runtime as rt

sys.path.insert(0, {out!r})
torch._inductor.config.cpp.vec_isa_ok = False  # finding out takes many compilations
packages = [importlib.import_module(f"cached_{{name}}") for name in {names!r}]
functions = [package.f for package in packages]
for package in packages:
    rt.register_with_torch(package)
overloads = [getattr(torch.ops, package.__name__).f.default for package in packages]
x = torch.tensor([1.0, 2.0], requires_grad=True)

def outcome(function, callees):
    results = function(x, callees)
    return results, torch.autograd.grad(sum(y.sum() for y in results), x)

def model(x, callees):
    return [callee(x) + 1 for callee in callees]

for callees in (functions, overloads):
    torch.testing.assert_close(outcome(torch.compile(model), callees), outcome(model, functions))
print(json.dumps(counters["inductor"] + counters["aot_autograd"]))
"""


def test_changed_packages_miss_and_unchanged_ones_hit(fresh_process, tmp_path, monkeypatch):
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path / "inductor"))

    def run(n):
        for name, text in SPECS.items():
            spec, out, package = tmp_path / f"{name}.py", tmp_path / name, f"cached_{name}"
            spec.write_text(text.format(n=n, bits=16 * n))
            folder = Path(tmp_path, "packages", package)
            assert build(Settings((spec,), out, package, folder, docs=False)).ok
        script = SCRIPT.format(out=str(tmp_path / "packages"), names=list(SPECS))
        return json.loads(fresh_process(script))

    assert "fxgraph_cache_hit" not in run(2)
    again = run(2)
    assert again["autograd_cache_hit"] == 1
    assert again["fxgraph_cache_hit"] == 4
    assert "autograd_cache_hit" not in run(4)
