"""The stubs of ``F`` and ``L`` say what the registry holds."""

import ast
import inspect
import re
import subprocess
import sys
from pathlib import Path

import pytest

import layerkit as lk
from layerkit.core.signature import parse
from tests.plugins.cases import bundled

ENTRIES = bundled()


def declared(kind):
    """Run a stub, and return its public names."""
    path = Path(lk.__file__).with_name(f"{kind}s.pyi")
    tree, scope = ast.parse(path.read_text(encoding="utf-8")), {"__package__": "layerkit"}
    exec(compile(tree, str(path), "exec"), scope)
    names = [node.name for node in tree.body if isinstance(node, ast.FunctionDef)]
    names += [node.asname for node in ast.walk(tree) if isinstance(node, ast.alias) and node.asname]
    return {name: scope[name] for name in names}


def arguments(callable_):
    return [(p.name, p.kind, p.default) for p in inspect.signature(callable_).parameters.values()]


@pytest.mark.parametrize("kind", ["function", "link"])
def test_a_stub_names_the_bundled_layers_and_lets_others_through(kind):
    names = {name for name, entry in ENTRIES.items() if entry.kind == kind}
    assert set(declared(kind)) == {*names, "__getattr__"}


@pytest.mark.parametrize("name", ENTRIES)
def test_a_stub_is_the_layer_or_has_its_arguments(name):
    layer, stub = ENTRIES[name].layer, declared(ENTRIES[name].kind)[name]
    if isinstance(layer, type) and issubclass(layer, lk.Function):
        either, required = inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.empty
        inputs = parse(layer.signature).inputs
        expected = [(spec.name, either, None if spec.optional else required) for spec in inputs]
        if layer.__init__ is not object.__init__:
            expected += arguments(layer.__init__)[1:]
        assert arguments(stub) == expected
    else:
        assert stub is layer


@pytest.mark.slow
def test_mypy_knows_the_bundled_layers(tmp_path):
    pytest.importorskip("mypy")
    lines = [
        "import numpy as np",
        "import layerkit as lk",
        "from layerkit import functions as F, links as L",
        "from layerkit.links import Linear",
        "y: lk.Variable = F.softmax(F.relu(np.ones(3)), axis=0)",
        "size: int = L.Embedding(3, 2).embedding_dim",
        "F.someone_elses(y, L.SomeoneElses(3), Linear(3, 2))",
        "F.softmax(y, dim=0)  # wrong",
        "L.Linear('3', 2)  # wrong",
        "text: str = F.relu(y)  # wrong",
    ]
    (tmp_path / "use.py").write_text("\n".join(lines))
    command = [sys.executable, "-m", "mypy", "--strict", "use.py"]
    output = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout
    flagged = {int(number) for number in re.findall(r"^use\.py:(\d+): error", output, re.M)}
    assert flagged == {n for n, line in enumerate(lines, 1) if line.endswith("# wrong")}, output
