"""Filling in the files of ``templates/``, with the user's text kept as text in each format."""

import ast
import json
import re
import sys
from functools import cache
from pathlib import Path
from typing import Any

from .source import ROOT

#: The kinds of layer, each a folder in ``templates/layers``.
TEMPLATES = {
    "connection": "weights and a bias",
    "activation": "an elementwise function with a setting",
    "loss": "one number from a prediction and a target",
    "stochastic": "random in training, and plain in evaluation",
    "surrogate": "a straight-through quantiser",
    "recurrent": "a cell with several outputs",
    "fused": "a fast forward and backward beside a plain reference",
}
_SUFFIX = ".jinja"
_LINE_LENGTH = 100


def _folder() -> Path:
    packaged = ROOT / "layerkit" / "_templates"
    return packaged if packaged.is_dir() else ROOT / "templates"


@cache
def _environment() -> Any:
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_folder()),
        undefined=jinja2.StrictUndefined,
        keep_trailing_newline=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(quoted=_quoted, markdown=_markdown)
    return environment


def _quoted(text: str) -> str:
    """Write a string literal that TOML, YAML and Python all read back as ``text``."""
    literal = json.dumps(text, ensure_ascii=False)
    return "".join(c if c.isprintable() or c > "\uffff" else f"\\u{ord(c):04x}" for c in literal)


def _markdown(text: str) -> str:
    """Write one paragraph in which nothing is markup."""
    escaped = re.sub(r"[\\`*_\[\]<>&~${}|]|^[#%+=:(-]", r"\\\g<0>", " ".join(text.split()))
    return re.sub(r"^(\d+)([.)])", r"\1\\\2", escaped)


def render(template: str, /, **context: Any) -> str:
    """Fill in one template."""
    text: str = _environment().get_template(template + _SUFFIX).render(context)
    return wrapped(text) if template.endswith(".py") else text


def render_folder(folder: str, /, **context: Any) -> dict[str, str]:
    """Fill in every template under ``folder``, and return the texts by relative path."""
    root = _folder() / folder
    paths = sorted(path.relative_to(root).with_suffix("") for path in root.rglob(f"*{_SUFFIX}"))
    return {path.as_posix(): render(f"{folder}/{path.as_posix()}", **context) for path in paths}


def wrapped(code: str) -> str:
    """Break each call or list that a long name has made too long, as ruff's formatter would."""
    return "\n".join(map(_wrapped_line, code.split("\n")))


def _wrapped_line(line: str) -> str:
    parts = re.fullmatch(r"( *)([^\"#]*[(\[{])([^()\[\]{}]+)([)\]}])", line)
    if len(line) <= _LINE_LENGTH or parts is None:
        return line
    indent, opening, items, closing = parts.groups()
    middle = [f"{indent}    {item}," for item in items.split(", ")]
    return "\n".join([indent + opening, *middle, indent + closing])


def merged(modules: list[str]) -> tuple[str, str]:
    """Return the imports and the code of several modules, for one file."""
    standard: set[str] = set()
    others: set[str] = set()
    bodies = []
    for module in modules:
        statements = ast.parse(module).body
        imports = [node for node in statements if isinstance(node, ast.Import | ast.ImportFrom)]
        for line in map(ast.unparse, imports):
            package = line.split()[1].partition(".")[0]
            if package in sys.stdlib_module_names:
                standard.add(line)
            elif package:  # a relative import has none
                others.add(line)
        lines_after_imports = module.split("\n")[imports[-1].end_lineno :]
        bodies.append("\n".join(lines_after_imports).strip())
    blocks = [_import_block(group) for group in (standard, others) if group]
    return "\n\n".join(blocks), "\n\n\n".join(bodies)


def _import_block(lines: set[str]) -> str:
    """Sort as isort does: ``import`` lines first, and then ``from`` lines."""
    return "\n".join(sorted(lines, key=lambda line: (line.startswith("from"), line)))
