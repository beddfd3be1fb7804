"""Plugins laid out as an installer leaves them, for importlib.metadata to find."""

import os
import sys
import textwrap

from tests.environments import layerkit, run

HEADER = """
import layerkit as lk
from layerkit import functions as F, links as L

def link(name):
    return type(name, (lk.Link,), {"__module__": __name__})
"""


def offering(*names):
    """Return the source of a hook that registers one new Link under each name."""
    adds = "".join(f"    registry.add(link({name!r}))\n" for name in names)
    return f"\n@lk.hookimpl\ndef layerkit_register(registry):\n{adds}"


class Site:
    def __init__(self, folder):
        self.folder = folder
        folder.mkdir()

    def install(self, name, source, *, distribution=None, version="1.0", requires=()):
        distribution = distribution or name
        module = f"plugin_{distribution}"
        (self.folder / f"{module}.py").write_text(HEADER + textwrap.dedent(source))
        record = self.folder / f"{distribution}-{version}.dist-info"
        record.mkdir()
        fields = ["Metadata-Version: 2.1", f"Name: {distribution}", f"Version: {version}"]
        fields += [f"Requires-Dist: {requirement}" for requirement in requires]
        (record / "METADATA").write_text("\n".join(fields) + "\n")
        (record / "entry_points.txt").write_text(f"[layerkit]\n{name} = {module}\n")
        return record

    def python(self, code, **env):
        """Run ``code`` in a new interpreter, where discovery has not begun."""
        code = "import sys\n" + HEADER + textwrap.dedent(code)
        return run(sys.executable, "-c", code, env=self._variables(env))

    def layerkit(self, *arguments, status=0, **env):
        return layerkit(*arguments, env=self._variables(env), status=status)

    def _variables(self, env):
        path = [str(self.folder), *filter(None, [os.environ.get("PYTHONPATH")])]
        return {"PYTHONPATH": os.pathsep.join(path), **env}
