import subprocess
import sys

import numpy as np
import pytest

import layerkit as lk
from layerkit.registry import default_registry
from layerkit.testing import parametrize_layers

TESTS = """
import numpy as np
from layerkit.testing import parametrize_layers
import layerkit as lk

class Double(lk.Function):
    def forward(self, inputs):
        return 2 * inputs[0]

    def backward(self, inputs, grad_outputs):
        return grad_outputs[0] * np.float64(2)

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), rng.standard_normal(3), name="plain")
        yield lk.Example(cls(), rng.standard_normal(3), waive={"dtype": "on purpose"})

@parametrize_layers(Double)
def test_contract(layer_check):
    layer_check()
"""


@pytest.mark.slow
def test_one_test_per_example_and_check_under_xdist(tmp_path):
    (tmp_path / "test_double.py").write_text(TESTS)
    command = [sys.executable, "-m", "pytest", "-n", "2", "-q", "-rfs", "-p", "no:hypothesispytest"]
    text = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout
    assert "FAILED test_double.py::test_contract[Double-plain-dtype]" in text
    assert "1 failed, 40 passed, 29 skipped" in text
    assert "returns float64 for input 0" in text
    assert "waived: on purpose" in text
    assert "testing.py" not in text


def checks_of(*layers):
    return parametrize_layers(*layers).args[1]


def test_a_plugins_name_gives_all_its_layers():
    ids = {repr(check) for check in checks_of("linear")}
    assert {"linear-gradients", "Linear-0-zeros", "Linear-lazy-state-dict"} <= ids


@pytest.mark.parametrize(
    ("layers", "message"),
    [((), "no layer to check"), (("Lineer",), "Did you mean Linear"), (("torch",), "no layer")],
)
def test_checking_nothing_fails(layers, message):
    (check,) = checks_of(*layers)
    with pytest.raises(pytest.fail.Exception, match=message):
        check()


def test_a_failed_plugin_fails(monkeypatch):
    broken = type(default_registry)({"broken": "no_such_module"})._given
    monkeypatch.setattr(default_registry, "_given", broken)
    (check,) = checks_of("broken")
    with pytest.raises(pytest.fail.Exception, match="no_such_module"):
        check()


def test_a_note_is_a_warning_and_with_strict_a_failure():
    example = lk.Example(lambda x: x * x.detach(), np.arange(1.0, 4.0))

    def step(**options):
        checks = parametrize_layers(example, **options).args[1]
        return next(check for check in checks if repr(check).endswith("stop-gradient"))

    with pytest.warns(lk.errors.CheckNote, match="stops a gradient"):
        step()()
    with pytest.raises(pytest.fail.Exception, match="stops a gradient"):
        step(strict=True)()
