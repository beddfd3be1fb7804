"""Finding what a project declares about its layers, for a command."""

from collections.abc import Iterable
from pathlib import Path

from ..checks.collect import declarations
from ..errors import InputError
from . import output


def declarations_near(paths: Iterable[str]) -> declarations.Declarations:
    """Read the pyproject.toml nearest to the first of these paths, or to the current folder."""
    file = declarations.nearest_project([*map(Path, paths), Path.cwd()])
    if file is None:
        return {}
    try:
        return declarations.read(file)
    except InputError as error:
        if declarations.may_declare(file):
            raise
        output.warn([f"{error} Any [tool.layerkit.layers] in it is not used."])
        return {}
