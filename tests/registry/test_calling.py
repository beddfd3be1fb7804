import copy
import dataclasses
import inspect
import pickle
import pydoc

import cloudpickle
import numpy as np
import pytest

import layerkit as lk
from layerkit import functions as F
from layerkit.registry.calling import documented_apply


def test_help_shows_the_layer():
    assert str(inspect.signature(F.linear)) == "(x, weight, bias=None)"
    text = pydoc.plain(pydoc.render_doc(F.linear))
    assert "(x, weight, bias=None)" in text
    assert "Maps the last axis" in text


def test_that_of_another_plugin_too(site):
    source = '''
        class GainFunction(lk.Function):
            """Scales."""
            signature = "x, gain?"
            def __init__(self, power=2): pass

        @lk.hookimpl
        def layerkit_register(registry):
            registry.add(GainFunction)
    '''
    site.install("gain", source)
    site.python("""
        import inspect
        assert str(inspect.signature(F.gain)) == "(x, gain=None, power=2)"
        assert inspect.getdoc(F.gain) == "Scales."
    """)


@pytest.mark.parametrize(
    ("signature", "constructor", "expected"),
    [
        (None, lambda self, axis=0: None, "(*inputs, axis=0)"),
        (None, lambda self, *rest, **more: None, "(*inputs, **more)"),
        ("x, bias?", lambda self, size, axis=0: None, "(x, bias=None, *, size, axis=0)"),
        ("x, mask?, weight", lambda self, size, /: None, "(x, mask, weight, size)"),
        ("x, lambda", lambda self: None, "(*args: 'Any', **kwargs: 'Any') -> 'Result'"),
    ],
)
def test_arguments_that_python_orders_otherwise(signature, constructor, expected):
    cls = type("Odd", (lk.Function,), {"signature": signature, "__init__": constructor})
    assert str(inspect.signature(documented_apply(cls))) == expected


def test_a_dataclass_with_an_apply_of_its_own():
    @dataclasses.dataclass
    class Own(lk.Function):
        factor: float = 1

        @classmethod
        def apply(cls, x, *, twice=False):
            return 2 * x if twice else x

    apply = documented_apply(Own)
    assert (str(inspect.signature(apply)), inspect.getdoc(apply)) == ("(x, *, twice=False)", "")
    assert apply(3, twice=True) == 6


@pytest.mark.parametrize("dumps", [pickle.dumps, cloudpickle.dumps])
def test_it_is_still_the_apply_of_its_class(dumps):
    for twin in (pickle.loads(dumps(F.relu)), copy.deepcopy(F.relu), lk.get("relu").apply):
        assert twin == F.relu != F.tanh
        assert twin in {F.relu}
        assert twin(np.array(-1.0)).item() == 0
