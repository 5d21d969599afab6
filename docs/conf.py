"""Sphinx settings. The build needs no network."""

from importlib.metadata import version as installed_version

project = "deepinv-dgec"
author = "the deepinv-dgec contributors"
copyright = f"2027, {author}"
release = installed_version(project)

extensions = [
    "sphinx.ext.autodoc",
    "sphinx.ext.autosummary",
    "sphinx.ext.doctest",
    "sphinx_gallery.gen_gallery",
    "sphinxcontrib.bibtex",
]
templates_path = ["_templates"]
exclude_patterns = ["_build", "_templates"]
rst_prolog = ".. |sep| raw:: html\n\n   <hr />\n"

# Every link to one of our names must resolve. Those of other packages would need their inventories.
nitpicky = True
nitpick_ignore_regex = [
    ("py:.*", r"(abc|collections|deepinv|matplotlib|numpy|os|pathlib|sigpy|torch)\..*"),
    ("py:.*", r"Callable|Sequence|ValueError|RuntimeWarning"),
]

autodoc_typehints = "none"
autodoc_member_order = "bysource"
autodoc_inherit_docstrings = False
# pytest runs the docstrings' examples. This builder runs the pages' doctest and testcode directives.
doctest_test_doctest_blocks = ""

bibtex_bibfiles = ["refs.bib"]
bibtex_default_style = "unsrt"

sphinx_gallery_conf = {
    "examples_dirs": "../examples",
    "gallery_dirs": "auto_examples",
    "filename_pattern": "demo_",
    "within_subsection_order": "FileNameSortKey",
    "capture_repr": (),
    "download_all_examples": False,
}

html_theme = "pydata_sphinx_theme"
html_title = project
html_show_sourcelink = False
html_theme_options = {"secondary_sidebar_items": []}
html_sidebars = {"index": [], "quickstart": []}


def add_references(app, what, name, obj, options, lines):
    """List what a docstring cites below it, as deepinv does."""
    if app.env.docname == "api":  # A table of summaries cannot hold footnotes.
        lines[:] = [line.replace(":footcite:", ":cite:") for line in lines]
    elif any(":footcite:" in line for line in lines):
        lines += ["", ".. footbibliography::", ""]


def skip_private_bases(app, name, obj, options, bases):
    """Show the nearest public ancestor in place of a private base class."""
    bases[:] = [
        next(c for c in base.__mro__ if not c.__name__.startswith("_"))
        for base in bases
    ]


def setup(app):
    app.connect("autodoc-process-bases", skip_private_bases)
    app.connect("autodoc-process-docstring", add_references)
