"""Generates the reference inside a project's own Sphinx sources, at the start of each build."""

from __future__ import annotations

import contextlib
import hashlib
import os
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path

from sphinx.application import Sphinx
from sphinx.builders.singlehtml import SingleFileHTMLBuilder
from sphinx.util import logging
from sphinx.util.typing import ExtensionMetadata

from ..diagnostics import Diagnostic
from ..loader import Loaded, load
from ..settings import Settings, SettingsError
from ..writer import ForeignFileError, locked, write_tree
from . import markup
from .findings import Tracer
from .history import read_history
from .pages import Reference
from .plots import draw_plots

_log = logging.getLogger(__name__)

_ONE_DOCUMENT_FORMATS = ("latex", "man", "texinfo")


def setup(app: Sphinx) -> ExtensionMetadata:
    app.setup_extension(markup.__name__)
    app.add_config_value("opdsl_specs", (), "", types=(list, tuple, str))
    app.add_config_value("opdsl_package", None, "", types=(str, type(None)))
    app.add_config_value("opdsl_folder", "reference", "", types=(str,))
    app.connect("builder-inited", _generate)
    return markup.METADATA


def _generate(app: Sphinx) -> None:
    try:
        _update_reference(app)
    except (SettingsError, OSError) as error:
        reason = str(error)
        if isinstance(error, ForeignFileError):
            advice = "set opdsl_folder in conf.py to a folder that opdsl may fill"
            reason = f"{error.filename}: {error.strerror}; {advice}"
        # Sphinx would bury an exception's message under a traceback.
        _log.error("opdsl cannot update the reference: %s", reason)
        app.statuscode = 1


def _update_reference(app: Sphinx) -> None:
    folder = (app.srcdir / app.config.opdsl_folder).resolve()
    if app.srcdir not in folder.parents:
        raise SettingsError("opdsl_folder must name a folder inside Sphinx's source folder")
    settings = _settings(app)
    loaded = load(settings.specs, package=settings.package)
    if loaded.registry is None:
        findings = map(loaded.render, loaded.diagnostics)
        raise SettingsError("\n".join(["the specs have errors", *findings]))
    history, faults = read_history(settings.releases, loaded.registry)
    if faults:
        raise SettingsError("\n".join(map(loaded.render, faults)))

    store = app.doctreedir / "opdsl-plots.json"
    plots, failures = draw_plots(loaded.registry, store, lambda stage, done, total: None)
    reference = Reference(
        loaded.registry, settings.package, plots, history, standalone=settings.standalone
    )
    one_page = isinstance(app.builder, SingleFileHTMLBuilder)
    if one_page or app.builder.format in _ONE_DOCUMENT_FORMATS:
        reference.join(with_sources=one_page)
    with locked(folder):
        write_tree(folder, reference.files)
    prefix = folder.relative_to(app.srcdir).as_posix()
    _remove_old_pages(app, (f"{prefix}/{name}" for name in reference.pages))
    for diagnostic in (*loaded.diagnostics, *failures):
        _warn(loaded, diagnostic)
    Tracer(app, reference.pages.values(), loaded.registry.sources, folder, partial(_warn, loaded))


def _remove_old_pages(app: Sphinx, pages: Iterable[str]) -> None:
    """Sphinx leaves in its output the page of a source that has gone."""
    output = hashlib.sha256(os.fsencode(app.outdir)).hexdigest()[:16]
    record, current = app.doctreedir / f"opdsl-pages-{output}.txt", set(pages)
    suffix = getattr(app.builder, "out_suffix", None)
    if suffix and record.exists():
        copy = f".rst{app.config.html_sourcelink_suffix}"
        for page in set(record.read_text("utf-8").splitlines()) - current:
            for name in (page + suffix, f"{page}/index{suffix}", f"_sources/{page}{copy}"):
                (app.outdir / name).unlink(missing_ok=True)
            with contextlib.suppress(OSError):
                (app.outdir / page).rmdir()
    record.write_text("\n".join(sorted(current)), "utf-8")


def _settings(app: Sphinx) -> Settings:
    """Paths start from the folder of `conf.py`, and so does the search for `[tool.opdsl]`."""
    given = app.config.opdsl_specs
    specs = [Path(given)] if isinstance(given, str | Path) else [Path(spec) for spec in given]
    with contextlib.chdir(app.confdir):
        try:
            settings = Settings.find(specs, package=app.config.opdsl_package)
        except SettingsError as error:
            raise SettingsError(f"opdsl_specs, opdsl_package: {error}") from error
        releases = {name: path.resolve() for name, path in settings.releases.items()}
        return replace(settings, specs=tuple(map(Path.resolve, settings.specs)), releases=releases)


def _warn(loaded: Loaded, diagnostic: Diagnostic) -> None:
    at = diagnostic.location
    place = f"{loaded.paths.get(at.file, at.file)}:{at.line}" if at else None
    _log.warning("%s", diagnostic.message, location=place, type="opdsl", subtype=diagnostic.code)
