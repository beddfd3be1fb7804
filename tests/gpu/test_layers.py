import copy
import importlib.util
import sys

import numpy as np
import pytest

import layerkit as lk
from layerkit import scaffold
from layerkit.checks.examples import build
from layerkit.registry import default_registry


def moved(value, device):
    if isinstance(value, list | tuple):
        return type(value)(moved(item, device) for item in value)
    if isinstance(value, lk.Variable):
        return lk.Variable(lk.to_device(value.data, device), value.requires_grad)
    if isinstance(value, np.ndarray):
        return lk.Variable(lk.to_device(value, device))
    return value


def variables(value):
    if isinstance(value, list | tuple):
        return [found for item in value for found in variables(item)]
    return [value] if isinstance(value, lk.Variable) else []


def results(layer, inputs, device, training):
    """Return the outputs, gradients and state after one forward and backward on ``device``."""
    layer, inputs = copy.deepcopy(layer), moved(inputs, device)
    is_link = isinstance(layer, lk.Link)
    if is_link:
        layer.to_device(device).train(training)
    with lk.seeded(0):
        outputs = variables(layer(*inputs))
    leaves = variables(inputs) + (list(layer.parameters()) if is_link else [])
    upstream = [np.random.default_rng(0).standard_normal(y.shape) for y in outputs]
    state = layer.state_dict().values() if is_link else ()
    return [*(y.data for y in outputs), *lk.grad(outputs, leaves, upstream), *state]


def assert_same_on_both_devices(cupy, layer, *inputs):
    for training in (True, False):
        on_cpu, on_gpu = (results(layer, inputs, device, training) for device in ("cpu", "cuda"))
        for expected, found in zip(on_cpu, on_gpu, strict=True):
            if expected is None:
                assert found is None
                continue
            assert isinstance(found, cupy.ndarray)
            error = 1e-10 if expected.dtype == np.float64 else 1e-4
            np.testing.assert_allclose(found.get(), expected, error, error, strict=True)


def assert_examples_agree(cupy, layer, examples=None):
    for example in build(layer, examples, seed=0, draws=0):
        assert_same_on_both_devices(cupy, example.layer, *example.inputs)


@pytest.mark.parametrize("entry", default_registry.entries(), ids=lambda entry: entry.name)
def test_a_registered_layer_gives_its_cpu_result(cupy, entry):
    assert_examples_agree(cupy, entry.layer, entry.examples)


@pytest.mark.parametrize("template", scaffold.TEMPLATES)
def test_a_generated_layer_gives_its_cpu_result(cupy, template, tmp_path, monkeypatch):
    path = scaffold.new_file("fresh", tmp_path, template).target
    spec = importlib.util.spec_from_file_location("fresh", path)
    module = importlib.util.module_from_spec(spec)
    monkeypatch.setitem(sys.modules, "fresh", module)
    spec.loader.exec_module(module)
    assert_examples_agree(cupy, module.FreshFunction)
    if hasattr(module, "Fresh"):
        assert_examples_agree(cupy, module.Fresh)


@pytest.mark.parametrize(
    "expression",
    [
        "-a + b - 2",
        "np.float32(3) * a / b",
        "1 / a + a**2 + 2**b + a**b",
        "a @ b + b @ a.T",
        "a @ a.T",
        "a.data * b",
        "a[[1, 0, 1], ::2]",
        "a[a > 1]",
        "a[0, 1] * a[0, 1]",
        "a.sum() + a.mean(axis=0) + a.sum(1, keepdims=True)",
        "a.reshape(3, 2).transpose(1, 0).astype(np.float64)",
        "abs(a.mT - 1).max(0) * b[None].squeeze().max()",
        "a * np.isfinite(a) + np.zeros_like(b)",
    ],
)
def test_an_operator_gives_its_cpu_result(cupy, expression):
    a, b = np.split(np.random.default_rng(0).uniform(0.5, 2, 9).astype(np.float32), [6])
    assert_same_on_both_devices(cupy, eval(f"lambda a, b: {expression}"), a.reshape(2, 3), b)


def test_attention_with_masks_and_extra_keys_gives_its_cpu_result(cupy):
    layer = lk.links.MultiheadAttention(4, 2, add_bias_kv=True, add_zero_attn=True)
    x = np.random.default_rng(0).standard_normal((3, 2, 4), dtype=np.float32)
    padding, mask = x[..., 0].T > 0, x[:, 0, :3]
    assert_same_on_both_devices(cupy, layer, x, x, x, padding, True, mask, True, True)


def test_gradients_are_clipped_on_the_gpu(cupy):
    parameter = lk.Parameter(cupy.zeros(2, np.float32))
    parameter.grad = cupy.asarray([3, 4], np.float32)
    assert lk.clip_grad_norm(parameter, 1) == pytest.approx(5)
    np.testing.assert_allclose(parameter.grad.get(), [0.6, 0.8], 1e-6)
