"""The three things that can be generated: a project, a single file, and a further layer."""

import os
import re
import sys
from pathlib import Path
from typing import Any, NamedTuple

from ..errors import ScaffoldError
from . import names
from .names import Name
from .record import record_comment, with_record
from .rendering import TEMPLATES, merged, render, render_folder
from .source import credentials_notice, layerkit_url
from .writing import write_all

MAX_TEXT = 10_000


class Generated(NamedTuple):
    """What was written."""

    #: What to give to ``layerkit check``.
    target: Path
    #: The file with ``forward`` and ``backward``.
    maths: Path
    #: How the layer is called once it is registered: ``F.soft_gate``, ``L.SoftGate``.
    layers: list[str]


def new_project(
    text: str,
    parent: Path,
    template: str = "connection",
    *,
    description: str | None = None,
    author: str | None = None,
) -> Generated:
    """Write the project ``layerkit-<name>`` in the folder ``parent``."""
    name = names.parse(text, lambda name: names.taken(name, name.distribution))
    folder = parent / name.distribution
    if os.path.lexists(folder) and not _is_empty_folder(folder):
        raise ScaffoldError(
            f"{folder} exists already, so nothing was written. Choose another name or --dir, "
            "or add a layer to it with --into."
        )
    code, context = _layer(name, template)
    context |= _metadata(description, author)
    context |= {"package": name.package, "plugin": name.snake, "layerkit_url": layerkit_url()}
    context["credentials_notice"] = credentials_notice()
    major, minor, *_ = sys.modules["layerkit"].__version__.split(".")
    context["layerkit_version"] = f"{major}.{minor}"
    code |= render_folder("package", **context)
    files = render_folder("project", **context)
    files["pyproject.toml"] = with_record(files["pyproject.toml"], name, template)
    files |= {f"{name.package}/{path}": content for path, content in code.items()}
    files[f"tests/test_{name.snake}.py"] = render("test.py", **context)
    write_all({folder / path: content for path, content in files.items()})
    return Generated(folder, folder / name.package / "function.py", context["layers"])


def new_file(
    text: str,
    parent: Path,
    template: str = "connection",
    *,
    description: str | None = None,
    author: str | None = None,
) -> Generated:
    """Write the layer as the one file ``<name>.py`` in the folder ``parent``."""
    name = names.parse(text, lambda name: names.taken(name, name.distribution) or _hides(name))
    code, context = _layer(name, template)
    imports, classes = merged(list(code.values()))
    context |= _metadata(description, author)
    context["record"] = record_comment(template)
    path = parent / f"{name.snake}.py"
    write_all({path: render("single_file.py", imports=imports, classes=classes, **context)})
    return Generated(path, path, context["layers"])


def add_layer(text: str, folder: Path, template: str = "connection") -> Generated:
    """Add a layer, as a subpackage, to the project in ``folder``, and register it."""
    from .project import Project

    project = Project(folder)
    name = names.parse(
        text, lambda name: project.clash(name) or names.taken(name, project.distribution)
    )
    code, context = _layer(name, template)
    code["__init__.py"] = f'"""The layer ``{name.snake}``."""\n'
    home = project.init.parent / name.snake
    files = {home / path: content for path, content in code.items()}
    test = render("test.py", package=project.package, plugin=project.plugin, **context)
    files[project.test_file(name)] = test
    edits = {
        project.init: project.init_with(name, has_link=context["has_link"]),
        project.pyproject: project.pyproject_with(name, template),
    }
    write_all(files, edits)
    return Generated(folder, home / "function.py", context["layers"])


def _layer(name: Name, template: str) -> tuple[dict[str, str], dict[str, Any]]:
    """Return the layer's modules by file name, and what the other templates need to know of it."""
    if template not in TEMPLATES:
        raise ScaffoldError(f"There is no template {template!r}. Use {', '.join(TEMPLATES)}.")
    code = render_folder(f"layers/{template}", name=name)
    has_link = "link.py" in code
    layers = [f"F.{name.snake}"]
    if has_link:
        layers.append(f"L.{name.link}")
    return code, {"name": name, "template": template, "has_link": has_link, "layers": layers}


def _metadata(description: str | None, author: str | None) -> dict[str, Any]:
    for option, text in (("--description", description or ""), ("--author", author or "")):
        if len(text) > MAX_TEXT:
            raise ScaffoldError(f"{option} has {len(text)} characters; the limit is {MAX_TEXT}.")
        if re.search("[\ud800-\udfff]", text):
            raise ScaffoldError(f"{option} is not valid text. Set the terminal to UTF-8.")
    if author and author.splitlines() != [author]:
        raise ScaffoldError("--author holds a line break. Write 'Name' or 'Name <email>'.")
    parts = re.fullmatch(r"(.*)<([\w+-]+(?:\.[\w+-]+)*@[\w-]+(?:\.[\w-]+)*)> *", author or "", re.A)
    person = {"name": parts[1].strip(), "email": parts[2]} if parts else {"name": author}
    return {
        "description": description,
        "author": author,
        "person": {key: value for key, value in person.items() if value},
    }


def _hides(name: Name) -> str | None:
    hidden = name.snake in {*sys.stdlib_module_names, "layerkit", "numpy", "pluggy"}
    return f"{name.snake}.py would hide the module of that name" if hidden else None


def _is_empty_folder(path: Path) -> bool:
    try:
        return not any(path.iterdir())
    except OSError:
        return False
