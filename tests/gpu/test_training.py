import copy
import pickle
from functools import partial

import numpy as np
import pytest

import layerkit as lk
from layerkit import functions as F
from layerkit import links as L
from layerkit.optimizers import SGD, Adam, AdamW
from tests.examples.conftest import example  # noqa: F401
from tests.examples.digits import write_digits


def network(device):
    steps = L.Conv2d(None, 3, 3, bias=False), L.BatchNorm2d(3), F.tanh, L.Flatten()
    return lk.Sequential(*steps, L.Linear(None, 4)).astype(np.float64).to_device(device)


def train(model, optimizer, device, steps=3):
    x = lk.to_device(np.random.default_rng(0).standard_normal((4, 2, 5, 5)), device)
    for _ in range(steps):
        optimizer.zero_grad()
        F.cross_entropy(model(x), lk.to_device(np.arange(4), device)).backward()
        optimizer.step()


def assert_same_state(model, other):
    expected, found = model.state_dict(), other.state_dict()
    assert found.keys() == expected.keys()
    for name, array in expected.items():
        pair = lk.to_device(found[name], "cpu"), lk.to_device(array, "cpu")
        np.testing.assert_allclose(*pair, rtol=1e-8, atol=1e-10, err_msg=name)


@pytest.mark.parametrize(
    "make",
    [partial(SGD, momentum=0.9, weight_decay=0.1), partial(Adam, amsgrad=True), AdamW],
    ids=["SGD", "Adam", "AdamW"],
)
def test_an_optimizer_takes_the_same_steps(cupy, make):
    models = {device: network(device) for device in ("cpu", "cuda")}
    for device, model in models.items():
        lk.seed(0)
        train(model, make(model.parameters()), device, steps=20)
    assert {type(array) for array in models["cuda"].state_dict().values()} == {cupy.ndarray}
    assert_same_state(*models.values())


@pytest.mark.parametrize(("first", "second"), [("cuda", "cuda"), ("cuda", "cpu"), ("cpu", "cuda")])
def test_a_checkpoint_resumes_on_either_device(cupy, tmp_path, first, second):
    model, resumed = network(first), network(second)
    optimizer, later = Adam(model.parameters()), Adam(resumed.parameters())
    train(model, optimizer, first)
    lk.save(model, tmp_path / "run.safetensors", optimizer=optimizer)
    lk.load(resumed, tmp_path / "run.safetensors", optimizer=later)
    train(model, optimizer, first)
    train(resumed, later, second)
    assert_same_state(model, resumed)


def test_an_optimizer_follows_a_model_that_moves(cupy):
    staying, moving = network("cpu"), network("cpu")
    for model, devices in [(staying, ["cpu"] * 3), (moving, ["cpu", "cuda", "cpu"])]:
        lk.seed(0)
        optimizer = Adam(model.parameters())
        for device in devices:
            train(model.to_device(device), optimizer, device)
    assert_same_state(staying, moving)


def test_copies_and_resets_stay_on_the_device(cupy):
    model = network("cuda")
    train(model, SGD(model.parameters()), "cuda")
    for twin in (copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert_same_state(model, twin)
        twin.reset_parameters()
        assert {type(array) for array in twin.state_dict().values()} == {cupy.ndarray}


def test_a_step_between_forward_and_backward_is_an_error(cupy):
    link = L.Linear(2, 2).to_device("cuda")
    link(cupy.ones(2)).sum().backward()
    loss = (link.weight.T**2).sum()
    SGD(link.parameters()).step()
    with pytest.raises(lk.errors.GraphError, match="optimizer step"):
        loss.backward()


def test_the_mnist_example_gives_its_cpu_result(cupy, example, tmp_path, capsys):  # noqa: F811
    rows = []
    for device in ("cpu", "cuda"):
        data, checkpoint = write_digits(tmp_path, 120, 20), tmp_path / f"{device}.safetensors"
        options = ["--data", data, "--model", "cnn", "--device", device, "--checkpoint", checkpoint]
        example("mnist").main([*map(str, options), "--epochs", "1"])
        rows.append([float(cell) for cell in capsys.readouterr().out.split()[-5:-1]])
    np.testing.assert_allclose(*rows, atol=1e-3)
