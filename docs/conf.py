"""Sphinx's settings. The build reads nothing from the network."""

import layerkit

project = "layerkit"
release = layerkit.__version__
extensions = ["layerkit.sphinxext", "myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
exclude_patterns = ["_build"]
html_theme = "furo"
html_show_copyright = False

myst_heading_anchors = 3
autodoc_default_options = {"member-order": "bysource"}
autodoc_inherit_docstrings = False
autodoc_typehints = "none"
napoleon_use_ivar = True
toc_object_entries_show_parents = "hide"
