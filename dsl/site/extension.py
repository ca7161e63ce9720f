"""Generates the reference inside a project's own Sphinx sources, at the start of each build."""

from __future__ import annotations

import contextlib
from dataclasses import replace
from functools import partial
from pathlib import Path

from sphinx.application import Sphinx
from sphinx.errors import ConfigError, ExtensionError
from sphinx.util import logging
from sphinx.util.typing import ExtensionMetadata

from ..diagnostics import Diagnostic
from ..loader import Loaded, load
from ..settings import Settings, SettingsError
from ..writer import locked, write_tree
from . import markup
from .findings import Tracer
from .pages import Reference
from .plots import draw_plots

_log = logging.getLogger(__name__)


def setup(app: Sphinx) -> ExtensionMetadata:
    app.setup_extension(markup.__name__)
    app.add_config_value("opdsl_specs", (), "", types=(list, tuple, str))
    app.add_config_value("opdsl_package", None, "", types=(str, type(None)))
    app.add_config_value("opdsl_folder", "reference", "", types=(str,))
    app.connect("builder-inited", _generate)
    return markup.METADATA


def _generate(app: Sphinx) -> None:
    folder = (app.srcdir / app.config.opdsl_folder).resolve()
    if app.srcdir not in folder.parents:
        raise ConfigError("opdsl_folder must name a folder inside Sphinx's source folder")
    settings = _settings(app)
    loaded = load(settings.specs, package=settings.package)
    if loaded.registry is None:
        # Sphinx would bury an exception's message under a traceback.
        findings = "\n".join(map(loaded.render, loaded.diagnostics))
        _log.error("opdsl cannot read the specs, so the reference is not updated:\n%s", findings)
        app.statuscode = 1
        return

    store = app.doctreedir / "opdsl-plots.json"
    plots, failures = draw_plots(loaded.registry, store, lambda stage, done, total: None)
    reference = Reference(loaded.registry, settings.package, plots)
    try:
        with locked(folder):
            write_tree(folder, reference.files)
    except OSError as error:
        raise ExtensionError(f"opdsl cannot write the reference: {error}") from error
    for diagnostic in (*loaded.diagnostics, *failures):
        _warn(loaded, diagnostic)
    Tracer(app, reference.pages.values(), loaded.registry.sources, folder, partial(_warn, loaded))


def _settings(app: Sphinx) -> Settings:
    """Paths start from the folder of `conf.py`, and so does the search for `[tool.opdsl]`."""
    given = app.config.opdsl_specs
    specs = [Path(given)] if isinstance(given, str | Path) else [Path(spec) for spec in given]
    with contextlib.chdir(app.confdir):
        try:
            settings = Settings.find(specs, package=app.config.opdsl_package)
        except SettingsError as error:
            raise ConfigError(f"opdsl_specs, opdsl_package: {error}") from error
        return replace(settings, specs=tuple(spec.resolve() for spec in settings.specs))


def _warn(loaded: Loaded, diagnostic: Diagnostic) -> None:
    at = diagnostic.location
    place = f"{loaded.paths.get(at.file, at.file)}:{at.line}" if at else None
    _log.warning("%s", diagnostic.message, location=place, type="opdsl", subtype=diagnostic.code)
