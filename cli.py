"""The `opdsl` command: argument parsing and printing.

Each command imports what it needs, so that `--help` and shell completion stay quick.
"""

from __future__ import annotations

import atexit
import contextlib
import functools
import gc
import io
import json
import os
import shutil
import sys
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from time import monotonic
from typing import TYPE_CHECKING, Any, TextIO

import click

from . import __version__
from .dsl.settings import BUILTIN_PACKAGE, NoSpecsError, Settings, SettingsError

if TYPE_CHECKING:
    from .dsl.diagnostics import Diagnostic
    from .dsl.loader import Loaded
    from .dsl.model import Registry

_PATH = click.Path(path_type=Path, readable=False)
_FOLDER = click.Path(path_type=Path, file_okay=False, readable=False)

_specs = click.argument("specs", nargs=-1, type=_PATH, metavar="[SPEC]...")
_out = click.option("--out", type=_FOLDER, metavar="DIR", help="Output folder. [default: _build]")
_package = click.option("--package", metavar="NAME", help="The package's name. [default: ops]")
_package_dir = click.option(
    "--package-dir", type=_FOLDER, metavar="DIR", help="Where it goes. [default: OUT/NAME]"
)
_standalone = click.option(
    "--standalone/--no-standalone", default=None, help="Whether the package carries its runtime."
)
_strict = click.option("--strict/--no-strict", default=None, help="Fail on warnings too.")


def _examples(*lines: str) -> str:
    return "\b\nExamples:\n" + "\n".join(f"  {line}" for line in lines)


class _Commands(click.Group):
    """Turns the failures that any command may meet into a message and an exit status."""

    def invoke(self, context: click.Context) -> Any:
        for stream in (sys.stdout, sys.stderr):
            if isinstance(stream, io.TextIOWrapper):
                stream.reconfigure(errors="backslashreplace")
        # At its usual pace the collector takes a large share of a build, and more on the way out.
        context.call_on_close(functools.partial(gc.set_threshold, *gc.get_threshold()))
        gc.set_threshold(200_000)
        atexit.register(gc.freeze)
        try:
            return super().invoke(context)
        except SettingsError as error:
            raise click.UsageError(str(error)) from error
        except BrokenPipeError:
            raise
        except OSError as error:
            place = f"{error.filename}: " if error.filename else ""
            raise click.ClickException(f"{place}{error.strerror or error}") from error


@click.group(
    cls=_Commands,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    epilog=_examples(
        "opdsl init my_ops                               start a library",
        "opdsl build opdefs --package my_ops             write its package and site",
        "opdsl show add                                  read about an operator",
        'eval "$(_OPDSL_COMPLETE=bash_source opdsl)"     shell completion (also zsh, fish)',
    ),
)
@click.version_option(__version__, prog_name="opdsl", message="%(prog)s %(version)s")
def main() -> None:
    """Declare an array operator once; get its Python API, runtime binding and reference page.

    A SPEC is a file or a folder. Defaults come from [tool.opdsl] in the nearest pyproject.toml,
    else from the folder opdefs. A spec is a program, and reading one runs it.

    Exit status: 0 fine, 1 findings, 2 wrong usage.
    """


@main.command(
    epilog=_examples(
        "opdsl build",
        "opdsl build shrink.py --package shrink --no-docs",
        "opdsl build --check --strict",
    )
)
@_specs
@_out
@_package
@_package_dir
@click.option("--docs/--no-docs", default=None, help="Whether to build the site. [default: docs]")
@_standalone
@_strict
@click.option("--check", is_flag=True, help="Write nothing; fail if the package is stale.")
def build(specs: tuple[Path, ...], check: bool, **choices: Any) -> None:
    """Write the Python package, the registry and the site."""
    from .dsl.build import build
    from .dsl.diagnostics import counted

    settings = Settings.find(specs, **choices)
    with _progress_bar() as progress:
        built = build(settings, check=check, progress=progress)
    _report(built.loaded, built.diagnostics, sys.stderr)
    if not built.ok or built.loaded.registry is None:
        sys.exit(1)
    if check:
        click.echo(f"{settings.package_dir} is up to date.")
        return
    operators = _count_operators(built.loaded.registry)
    changes = counted(len(built.changed), "file")
    click.echo(f"Built {operators} into {settings.package_dir} ({changes} changed).")
    if settings.docs:
        click.echo(f"Site: {settings.out / 'html' / 'index.html'}")


@main.command(epilog=_examples("opdsl check", "opdsl check opdefs --strict --format json"))
@_specs
@_strict
@click.option("--docs/--no-docs", default=None, help="Whether to check doc text. [default: docs]")
@click.option("--format", type=click.Choice(["text", "json"]), default="text", help="How to print.")
def check(specs: tuple[Path, ...], format: str, **choices: Any) -> None:
    """Report every mistake in the specs, and write nothing."""
    from .dsl.build import passes
    from .dsl.native_build import compile_kernels
    from .dsl.site.check import check_doc_text

    settings = Settings.find(specs, **choices)
    loaded = _load(settings)
    found = list(loaded.diagnostics)
    if loaded.registry is not None:
        found += compile_kernels(loaded.registry).diagnostics
    if loaded.registry is not None and settings.docs:
        found += check_doc_text(loaded.registry, settings.package, settings.releases)
    if format == "json":
        click.echo(json.dumps([loaded.as_json(each) for each in found], indent=2))
    elif found or loaded.registry is None:
        _report(loaded, found, sys.stdout)
    else:
        click.echo(f"Checked {_count_operators(loaded.registry)}: no findings.")
    if not passes(found, strict=settings.strict):
        sys.exit(1)


@main.command(
    epilog=_examples(
        "opdsl test", "opdsl test -k shrink --backend torch", "opdsl test --thorough --format json"
    )
)
@_specs
@click.option("-k", "keyword", metavar="NAME", help="Only operators whose name holds NAME.")
@click.option("--backend", "backends", metavar="NAME", multiple=True, help="Only this and NumPy.")
@click.option("--thorough", is_flag=True, help="Try more calls, and the ends of the floats.")
@click.option(
    "--timeout",
    type=click.FloatRange(0, min_open=True),
    default=30,
    metavar="SECONDS",
    help="The limit for one call. [default: 30]",
)
@click.option("--format", type=click.Choice(["text", "json"]), default="text", help="How to print.")
@_standalone
def test(specs: tuple[Path, ...], standalone: bool | None, **choices: Any) -> None:
    """Run the conformance tests that follow from the declarations."""
    from .conformance.runner import run
    from .dsl.native_build import compile_kernels

    settings = Settings.find(specs, standalone=standalone)
    loaded, registry = _load_or_exit(settings)
    compiled = compile_kernels(registry)
    if compiled.folder and compiled.binary is None:
        _report(loaded, compiled.diagnostics, sys.stderr)
        sys.exit(1)
    with _progress_bar() as progress:

        def echo(text: str) -> None:
            progress("", 0, 0)
            click.echo(text)

        choices |= {"standalone": settings.standalone, "echo": echo, "progress": progress}
        if not run(loaded, settings.package, **choices):
            sys.exit(1)


@main.command(epilog=_examples("opdsl serve", "opdsl serve opdefs --port 9000"))
@_specs
@_out
@_package
@_package_dir
@click.option(
    "--port", type=click.IntRange(0, 65535), default=8000, show_default=True, help="0 picks one."
)
def serve(specs: tuple[Path, ...], port: int, **choices: Any) -> None:
    """Serve the site on 127.0.0.1, and rebuild it at each save."""
    from .dsl.serve import serve

    settings = Settings.find(specs, docs=True, **choices)
    settings.check_folders()
    with contextlib.suppress(KeyboardInterrupt):
        serve(settings, port=port, echo=click.echo)


@main.command(epilog=_examples("opdsl diff released/registry.json opdefs"))
@click.argument("old", type=click.Path(path_type=Path, exists=True))
@click.argument("new", type=click.Path(path_type=Path, exists=True))
def diff(old: Path, new: Path) -> None:
    """List the changes from OLD to NEW, and fail on a breaking one.

    Each is a registry.json, a folder that holds one, a spec, or a folder of specs.
    """
    from .dsl.diagnostics import counted
    from .dsl.diff import compare

    changes = compare(_registry_at(old), _registry_at(new))
    for change in changes:
        label = _paint("breaking", "red") if change.breaking else _paint("compatible", "green")
        click.echo(f"{label}: {change.operator}: {change.message}")
    breaking = sum(change.breaking for change in changes)
    click.echo(f"{counted(len(changes), 'change')}, {breaking} breaking.")
    if breaking:
        sys.exit(1)


@main.command("list", epilog=_examples("opdsl list", "opdsl list shrink.py"))
@_specs
def list_operators(specs: tuple[Path, ...]) -> None:
    """List the operators by group.

    With no specs around, these are the built-in operators.
    """
    from .dsl.emit.document import summary

    registry, *_ = _registry_to_read(specs)
    columns = shutil.get_terminal_size().columns if _is_terminal(sys.stdout) else None
    for group in registry.groups:
        ops = [op for name in group.operators if (op := registry.ops[name]).public]
        width = max((len(op.name) for op in ops), default=0)
        rows = [f"  {op.name:{width}}  {summary(op)}"[:columns].rstrip() for op in ops]
        if rows:
            click.echo("\n".join([_paint(group.title, "cyan"), *rows]))


def _complete_operator(context: click.Context, _: click.Parameter, start: str) -> list[str]:
    """Reads the last build's registry: pressing Tab must not run anybody's specs."""
    from .dsl import registry_json

    try:
        text = (Settings.find().out / "registry.json").read_text(encoding="utf-8")
        registry = registry_json.loads(text)
    except (OSError, ValueError, registry_json.RegistryError):
        registry = registry_json.builtin_registry()
    return [name for name, op in registry.ops.items() if op.public and name.startswith(start)]


@main.command(epilog=_examples("opdsl show add", "opdsl show soft_shrink shrink.py"))
@click.argument("name", shell_complete=_complete_operator)
@_specs
def show(name: str, specs: tuple[Path, ...]) -> None:
    """Print an operator's reference.

    Unless a SPEC is named, it may also be a built-in operator.
    """
    from .dsl.diagnostics import suggest
    from .dsl.emit import document
    from .dsl.registry_json import builtin_registry

    own, builtin = _registry_to_read(specs), (builtin_registry(), BUILTIN_PACKAGE, False)
    for registry, package, standalone in [own] if specs else [own, builtin]:
        known = {op.declared_name: op for op in registry.ops.values()}
        known |= {each: op for op in registry.ops.values() for each in op.function_names}
        if name in known:
            return click.echo(document.show(known[name], registry, package, standalone))
    hint = suggest(name, own[0].ops, "`opdsl list` names them all")
    raise click.ClickException(f"there is no operator {name!r}; {hint}")


@main.command(epilog=_examples("opdsl init my_ops", "opdsl init my_filters --native"))
@click.argument("folder", type=_FOLDER, metavar="[DIR]", required=False)
@click.option("--native", is_flag=True, help="A standalone library with a kernel in C.")
def init(folder: Path | None, native: bool) -> None:
    """Create an operator library in DIR, or in the current folder if that is empty.

    It builds, tests and installs as it stands. No file is overwritten.
    """
    from .dsl.init import create_library

    if folder is None and any(not name.startswith(".") for name in os.listdir()):
        raise click.UsageError("this folder is not empty; name a new one, or . to add to this one")
    try:
        created = create_library(folder or Path(), native=native)
    except ValueError as error:
        raise click.UsageError(str(error)) from error
    for path in created:
        click.echo(f"Created {path}")
    click.echo(f"Next{f', in {folder}' if folder else ''}: opdsl build, then opdsl test.")


def _count_operators(registry: Registry) -> str:
    """The public ones first, since those are what the site counts."""
    from .dsl.diagnostics import counted

    public = sum(op.public for op in registry.ops.values())
    private = len(registry.ops) - public
    return counted(public, "operator") + f" and {counted(private, 'private one')}" * bool(private)


def _load(settings: Settings) -> Loaded:
    from .dsl.loader import load

    with _progress_bar() as progress:
        return load(settings.specs, package=settings.package, progress=progress)


def _load_or_exit(settings: Settings) -> tuple[Loaded, Registry]:
    loaded = _load(settings)
    if loaded.registry is None:
        _report(loaded, loaded.diagnostics, sys.stderr)
        sys.exit(1)
    return loaded, loaded.registry


def _registry_to_read(specs: tuple[Path, ...]) -> tuple[Registry, str, bool]:
    """Also its package's name, and whether that is standalone."""
    from .dsl.registry_json import builtin_registry

    try:
        settings = Settings.find(specs)
    except NoSpecsError:
        return builtin_registry(), BUILTIN_PACKAGE, False
    return _load_or_exit(settings)[1], settings.package, settings.standalone


def _registry_at(path: Path) -> Registry:
    from .dsl import registry_json

    file = path / "registry.json" if path.is_dir() else path
    if file.suffix != ".json" or not file.exists():
        return _load_or_exit(Settings.find([path]))[1]
    try:
        return registry_json.loads(file.read_text(encoding="utf-8-sig"))
    except (registry_json.RegistryError, UnicodeDecodeError) as error:
        raise click.ClickException(f"{file}: {error}") from error


def _report(loaded: Loaded, diagnostics: Iterable[Diagnostic], stream: TextIO) -> None:
    from .dsl.diagnostics import counted

    severities = []
    for diagnostic in diagnostics:
        click.echo(loaded.render(diagnostic, colour=_has_colour(stream)) + "\n", stream)
        severities.append(diagnostic.severity)
    if severities:
        counts = (counted(severities.count(each), each) for each in sorted(set(severities)))
        click.echo(f"Found {' and '.join(counts)}.", stream)


def _is_terminal(stream: TextIO) -> bool:
    return stream.isatty() and os.environ.get("TERM") != "dumb"


def _has_colour(stream: TextIO) -> bool:
    return _is_terminal(stream) and not os.environ.get("NO_COLOR")


def _paint(text: str, colour: str) -> str:
    return click.style(text, fg=colour, bold=True) if _has_colour(sys.stdout) else text


@contextlib.contextmanager
def _progress_bar() -> Iterator[Callable[[str, int, int], None]]:
    """A bar that shows after half a second, and only in a terminal. The stage "" erases it."""
    terminal = sys.stderr
    due = monotonic() + 0.5 if _is_terminal(terminal) else float("inf")
    shown = ""

    def draw(stage: str, done: int, total: int) -> None:
        nonlocal due, shown
        if not stage and shown:
            click.echo(f"\r{' ' * len(shown)}\r", terminal, nl=False)
            shown = ""
        elif stage and monotonic() >= due:
            bar = "#" * (30 * done // max(total, 1))
            shown = f"{stage} [{bar:-<30}] {done}/{total}".ljust(len(shown))
            click.echo(f"\r{shown}", terminal, nl=False)
            due = monotonic() + 0.05

    try:
        yield draw
    finally:
        draw("", 0, 0)
