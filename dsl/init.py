"""A new operator library, from the files in `template/`."""

from __future__ import annotations

import keyword
import os
import re
import sys
import unicodedata
from pathlib import Path
from string import Template

from .build import build
from .settings import Settings

_TEMPLATE = Path(__file__).parent / "template"
_TAKEN = {"opdsl", "numpy", "torch", "jax", "dask", "pytest", *sys.stdlib_module_names}


def create_library(folder: Path, *, native: bool = False) -> list[Path]:
    """Write the library and generate its package. If anything is in the way, write nothing."""
    package = _package_name(folder.resolve().name)
    kind = _TEMPLATE / ("native" if native else "python")
    files = {
        folder / _target(source, top): Template(source.read_text("utf-8")).substitute(
            package=package
        )
        for top, pattern in [(_TEMPLATE, "*.in"), (kind, "**/*.in")]
        for source in sorted(top.glob(pattern))
    }
    package_dir = folder / "src" / package
    targets = [*files, package_dir]
    parents = {parent for path in targets for parent in path.parents}
    in_the_way = [path for path in targets if os.path.lexists(path)]
    in_the_way += sorted(path for path in parents if os.path.lexists(path) and not path.is_dir())
    if in_the_way:
        listed = ", ".join(map(str, in_the_way))
        raise FileExistsError(f"nothing was written, since these already exist: {listed}")
    for path, text in files.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("x", encoding="utf-8", newline="\n") as file:
            file.write(text)
    # So that the library installs before anyone has run a build.
    settings = Settings(
        (folder / "opdefs",), folder / "_build", package, package_dir, docs=False, standalone=native
    )
    return targets if build(settings).ok else list(files)


def _target(source: Path, top: Path) -> Path:
    """Packaging tools leave out dot files, so the template spells the dot."""
    path = source.relative_to(top).with_suffix("")
    return path.with_name(path.name.replace("dot-", "."))


def _package_name(folder_name: str) -> str:
    plain = unicodedata.normalize("NFKD", folder_name).encode("ascii", "ignore").decode()
    name = "_".join(re.findall("[a-z0-9]+", plain.lower())) or "library"
    if name[0].isdigit():
        return f"ops_{name}"
    return f"{name}_ops" if keyword.iskeyword(name) or name in _TAKEN else name
