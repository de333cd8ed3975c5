"""The site: the repository's Markdown pages as they are, and a reference made from the code."""

import re
import shutil
import sys
from pathlib import Path

import ensketch

sys.path.insert(0, str(Path(__file__).parent))
from generated import filled

project = html_title = "ensketch"
release = ensketch.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
html_theme = "furo"

# The source folder is the repository's root, so that links hold both here and in a clone.
root_doc = "README"
include_patterns = ["README.md", "CHANGELOG.md", "CONTRIBUTING.md", "docs/*.md"]
exclude_patterns = [".*", "build"]
myst_heading_anchors = 4
smartquotes = False  # it would turn --flag into a dash

default_role = "literal"
autodoc_typehints = "description"
autodoc_typehints_description_target = "documented_params"
napoleon_google_docstring = False
napoleon_use_ivar = True
add_module_names = False
toc_object_entries_show_parents = "hide"


def _complete(app, name, source):
    if name == root_doc:
        source[0] += _contents(source[0], app.env.found_docs - {root_doc})
    source[0] = filled(_without_folder_links(source[0], (app.srcdir / name).parent))


def _without_folder_links(page, here):
    """A site has no page for a folder of the repository, so such a link becomes its text."""
    link = r"\[([^\]]+)\]\(([\w./-]+)\)"
    return re.sub(link, lambda match: match[1 if (here / match[2]).is_dir() else 0], page)


def _contents(readme, pages):
    """Every page, first those of the README's table of the manual, in its order."""
    listed = re.findall(r"\]\(([\w/-]+)\.md\)", readme.partition("## Manual")[2])
    return "\n".join(["\n```{toctree}\n:hidden:\n", *dict.fromkeys(listed + sorted(pages)), "```"])


def _front_page(app, error):
    if not error and app.builder.format == "html":
        shutil.copy(app.outdir / f"{root_doc}.html", app.outdir / "index.html")


def setup(app):
    app.connect("source-read", _complete)
    app.connect("env-get-outdated", lambda *_: [root_doc, "docs/reference"])
    app.connect("build-finished", _front_page)
