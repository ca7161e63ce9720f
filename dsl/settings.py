"""What to build and where: the caller's choices, then `[tool.opdsl]`, then the defaults."""

from __future__ import annotations

import difflib
import keyword
import os
import sys
import tomllib
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

BUILTIN_PACKAGE = "opdsl.ops"

_KEYS: dict[str, tuple[type, str]] = {
    "specs": (list, "a list of paths"),
    "out": (str, "a path"),
    "package": (str, "a package's name"),
    "package-dir": (str, "a path"),
    "docs": (bool, "true or false"),
    "strict": (bool, "true or false"),
    "standalone": (bool, "true or false"),
    "releases": (dict, 'a table of paths, such as {"1.0" = "releases/1.0.json"}'),
}


class SettingsError(ValueError):
    """The arguments or the `[tool.opdsl]` table cannot work."""


class NoSpecsError(SettingsError):
    """Nothing names any specs, and there is no `opdefs` folder."""


@dataclass(frozen=True, slots=True)
class Settings:
    specs: tuple[Path, ...]
    out: Path
    package: str
    package_dir: Path
    docs: bool = True
    strict: bool = False
    standalone: bool = False
    releases: Mapping[str, Path] = field(default_factory=dict)

    @classmethod
    def find(
        cls,
        specs: Sequence[Path] = (),
        *,
        out: Path | None = None,
        package: str | None = None,
        package_dir: Path | None = None,
        docs: bool | None = None,
        strict: bool | None = None,
        standalone: bool | None = None,
    ) -> Settings:
        """Fill in what is not given from the nearest `pyproject.toml`."""
        root, table = _nearest_table()
        own_specs = tuple(shortest(root / spec) for spec in table.get("specs", ["opdefs"]))
        has_specs = "specs" in table or own_specs[0].exists()
        if not specs and not has_specs:
            raise NoSpecsError("no specs: name a file or a folder, or create the folder opdefs")
        specs = tuple(specs) or own_specs
        for spec in specs:
            if not os.path.exists(spec):
                raise SettingsError(f"{spec}: no such file or folder")

        own_package = table.get("package", "ops")
        if package is None:
            within = all(any(_is_within(spec, own) for own in own_specs) for spec in specs)
            package = "ops" if own_package == BUILTIN_PACKAGE and not within else own_package
        _check_package_name(package)
        standalone = table.get("standalone", False) if standalone is None else standalone
        if standalone and package == BUILTIN_PACKAGE:
            raise SettingsError(f"{package} is part of opdsl; name another with --package")

        out = out or shortest(root / table.get("out", "_build"))
        # Trying out other specs must not replace the project's own package.
        same_specs = not has_specs or _resolved(specs) == _resolved(own_specs)
        if not package_dir and "package-dir" in table and package == own_package and same_specs:
            package_dir = shortest(root / table["package-dir"])
        releases = table.get("releases", {}) if same_specs else {}
        return cls(
            specs,
            out,
            package,
            package_dir or out.joinpath(*package.split(".")),
            table.get("docs", True) if docs is None else docs,
            table.get("strict", False) if strict is None else strict,
            standalone,
            {name: shortest(root / path) for name, path in releases.items()},
        )

    def check_folders(self) -> None:
        """Refuse a layout in which one output would swallow the specs or another output."""
        site = [self.out / "docs", self.out / "html"] if self.docs else []
        for folder in (self.package_dir, *site):
            for spec in self.specs:
                if _is_within(spec, folder):
                    raise SettingsError(f"{folder} is generated, so it cannot hold the spec {spec}")
        for folder in site:
            if _is_within(self.package_dir, folder):
                raise SettingsError(f"the package cannot go in {folder}, where the site goes")


def _nearest_table() -> tuple[Path, dict[str, Any]]:
    """The nearest `[tool.opdsl]`, and the folder that its paths start from."""
    here = Path.cwd()
    files = (folder / "pyproject.toml" for folder in (here, *here.parents))
    file = next(filter(os.path.isfile, files), None)
    if file is None:
        return here, {}
    try:
        tools = tomllib.loads(file.read_text(encoding="utf-8-sig")).get("tool")
    except (OSError, ValueError) as error:
        raise SettingsError(f"{shortest(file)}: {error}") from error
    if not isinstance(tools, dict) or "opdsl" not in tools:
        return here, {}
    return file.parent, _checked(tools["opdsl"], f"{shortest(file)}: [tool.opdsl]")


def _checked(table: object, where: str) -> dict[str, Any]:
    if not isinstance(table, dict):
        raise SettingsError(f"{where} must be a table")
    if isinstance(table.get("specs"), str):
        table["specs"] = [table["specs"]]
    for key, value in table.items():
        if key not in _KEYS:
            close = difflib.get_close_matches(key, _KEYS, n=1)
            hint = f"did you mean {close[0]!r}?" if close else f"the keys are {', '.join(_KEYS)}"
            raise SettingsError(f"{where} has no key {key!r}; {hint}")
        expected, description = _KEYS[key]
        texts = value if isinstance(value, list) else [value]
        if isinstance(value, dict):
            texts = [*value, *value.values()] or [""]
        usable = texts and all(isinstance(text, str) and "\0" not in text for text in texts)
        if not isinstance(value, expected) or not (usable or expected is bool):
            raise SettingsError(f"{where} {key} must be {description}, not {value!r}")
    return table


def _check_package_name(package: str) -> None:
    parts = package.split(".")
    # Python normalises the name in an `import` statement, but not that of the folder.
    if unicodedata.normalize("NFKC", package) != package or not all(
        part.isidentifier() and not keyword.iskeyword(part) for part in parts
    ):
        raise SettingsError(
            f"the package name {package!r} cannot be imported: use Python identifiers that are "
            "not keywords, such as my_ops or my_library.ops"
        )
    if package != BUILTIN_PACKAGE and parts[0] in {"opdsl", "numpy", *sys.stdlib_module_names}:
        raise SettingsError(f"the package name {package!r} clashes with the module {parts[0]!r}")


def shortest(path: Path) -> Path:
    """`path` from the working folder where it lies inside it, which keeps messages short."""
    return path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path


def _resolved(paths: Sequence[Path]) -> set[str]:
    return set(map(os.path.realpath, paths))


def _is_within(path: Path, folder: Path) -> bool:
    return Path(os.path.realpath(path)).is_relative_to(os.path.realpath(folder))
