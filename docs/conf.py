"""The manual. The operator reference in it is generated from `[tool.opdsl]`'s specs."""

import opdsl

project = "opdsl"
release = opdsl.__version__
extensions = ["sphinx.ext.autodoc", "sphinx.ext.napoleon", "opdsl.dsl.site"]
opdsl_imports = ["import numpy as np", "from opdsl import ops, runtime as rt"]

autodoc_member_order = "bysource"
autodoc_preserve_defaults = True
python_maximum_signature_line_length = 88
# Types of other packages have no page here, and the manual builds with no network.
nitpick_ignore_regex = [
    ("py:.*", r"(collections|contextlib|functools|numpy|np|pathlib|types|typing)\..*"),
    ("py:.*", r"opdsl\.runtime\.[a-z_]+\..*|CompiledFunction"),  # in a private module
    ("py:.*", r"Any|Array|ArrayLike|Callable|DTypeLike|Iterable|Iterator|Mapping|NDArray|Sequence"),
]

html_theme = "furo"
html_math_renderer = "mathml"
html_title = "opdsl"
html_theme_options = {"top_of_page_buttons": []}
html_copy_source = False
html_show_copyright = False
html_show_sphinx = False
html_show_search_summary = False  # a page opened from a file cannot fetch them
pygments_dark_style = "github-dark"
