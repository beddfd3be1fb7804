"""Sphinx's settings."""

import sys
import tomllib
from pathlib import Path

root = Path(__file__).parents[1]
sys.path.insert(0, str(root))
metadata = tomllib.loads((root / "pyproject.toml").read_text("utf-8"))["project"]

project = metadata["name"]
release = metadata["version"]
extensions = ["layerkit.sphinxext", "myst_parser"]
exclude_patterns = ["_build"]
html_theme = "furo"

# Document the code in this folder, whether or not a copy is installed.
layerkit_plugins = {"soft_gate": "layerkit_soft_gate"}
