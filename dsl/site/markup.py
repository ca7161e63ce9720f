"""The Sphinx extension that reads the generated pages, wherever they were generated."""

from __future__ import annotations

import zlib
from pathlib import Path

from sphinx.application import Sphinx
from sphinx.config import Config
from sphinx.util.typing import ExtensionMetadata

from ... import __version__
from . import copying, directives, links, mathml, navigation, prose, search, summaries

_CODE = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
METADATA: ExtensionMetadata = {
    "version": __version__,
    "env_version": zlib.crc32(_CODE),  # Sphinx must not reuse what other code has read
    "parallel_read_safe": True,
    "parallel_write_safe": True,
}


def setup(app: Sphinx) -> ExtensionMetadata:
    app.setup_extension("sphinx_copybutton")
    for part in (copying, directives, links, mathml, navigation, prose, search, summaries):
        part.register(app)
    app.connect("config-inited", _configure, priority=400)  # before the copy buttons read it
    # By default docutils gives up on a whole page for one line of 10,000 characters.
    app.connect("builder-inited", lambda app: app.env.settings.update(line_length_limit=10**7))
    app.add_css_file("opdsl.css")
    app.add_js_file("opdsl.js", loading_method="defer")
    return METADATA


def _configure(app: Sphinx, config: Config) -> None:
    config.html_static_path = [str(Path(__file__).with_name("static")), *config.html_static_path]
    if config.copybutton_exclude == ".linenos":  # the project has not chosen for itself
        config.copybutton_exclude = ".linenos, .gp, .go"  # copy code, not prompts or output
