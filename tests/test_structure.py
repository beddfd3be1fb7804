"""Rules of the source that no linter knows."""

import ast
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
CHECKS = ROOT / "layerkit" / "checks"


def nodes_in(files, kind):
    for file in files:
        for node in ast.walk(ast.parse(file.read_text("utf-8"))):
            if isinstance(node, kind):
                yield f"{file.relative_to(ROOT)}:{node.lineno}", node


def test_the_method_has_no_threshold_without_a_name():
    files = [file for file in (CHECKS / "gradients").glob("*.py") if file.stem != "thresholds"]
    in_formulas = {0, 0.5, 1, 2, 3}
    numbers = [
        (place, node.value)
        for place, function in nodes_in(files, ast.FunctionDef)
        for node in ast.walk(function)
        if isinstance(node, ast.Constant)
        and type(node.value) in (int, float)
        and node.value not in in_formulas
    ]
    assert not numbers, numbers


def test_only_the_native_backend_touches_the_engines_private_attributes():
    engine = [
        *(ROOT / "layerkit" / "core").glob("*.py"),
        *(ROOT / "layerkit" / "model").glob("*.py"),
    ]
    names = {node.attr for _, node in nodes_in(engine, ast.Attribute)}
    private = {name for name in names if name.startswith("_") and not name.endswith("__")}
    private -= {"_make", "_replace", "_hooks"}  # a named tuple's, and the registry's namesake
    assert private >= {"_node", "_requires_grad"}
    files = [file for file in CHECKS.rglob("*.py") if file.parent.name != "native"]
    files += (ROOT / "plugins").rglob("*.py")
    uses = [(place, node.attr) for place, node in foreign_attributes(files) if node.attr in private]
    assert not uses, uses


@pytest.mark.parametrize("bridge", ["layerkit_torch", "layerkit_jax", "layerkit_triton"])
def test_a_bridge_uses_private_names_in_one_file(bridge):
    files = [file for file in (ROOT / "plugins" / bridge).rglob("*.py") if file.stem != "_private"]
    own = {node.attr for _, node in nodes_in(files, ast.Attribute) if is_on_self(node)}
    own |= {"_make", "_replace"}  # a named tuple's
    assert [place for place, node in foreign_attributes(files) if node.attr not in own] == []
    for place, node in nodes_in(files, ast.ImportFrom):
        names = [f"{node.module}.{alias.name}" for alias in node.names if not node.level]
        assert not any("._" in name for name in names), place


def is_on_self(attribute):
    return isinstance(attribute.value, ast.Name) and attribute.value.id == "self"


def foreign_attributes(files):
    """Yield each private attribute that is read from another object than ``self``."""
    for place, node in nodes_in(files, ast.Attribute):
        if node.attr.startswith("_") and not node.attr.endswith("__") and not is_on_self(node):
            yield place, node
