import numpy as np
import pytest

import layerkit as lk
from layerkit.checks.layer import size
from layerkit.errors import InputError

#: It takes no memory until it is copied.
HUGE = np.broadcast_to(np.float32(1), (100_000, 100_000))


@pytest.mark.parametrize("check", [lk.check_gradients, lk.check_layer])
def test_an_input_past_the_limit_is_refused_with_its_memory(check):
    with pytest.raises(InputError, match=r"10,000,000,000 elements.* need 900 GB to 7,000 GB"):
        check("tanh", HUGE)


def test_a_classs_own_example_is_inconclusive():
    class Layer(lk.Link):
        def forward(self, x):
            return 2 * x

        @classmethod
        def examples(cls, rng):
            yield lk.Example(cls(), HUGE)

    report = lk.check_layer(Layer, raises=False)
    assert report.verdict == "inconclusive"
    assert "The limit is 200,000,000 elements" in str(report)


def test_parameters_count_and_so_does_the_machines_memory(monkeypatch):
    monkeypatch.setattr(size, "_physical_memory", lambda: 1e6)
    lk.check_gradients(lk.links.Linear(200, 2), np.ones((1, 200)))
    with pytest.raises(InputError, match="This machine has"):
        lk.check_gradients(lk.links.Linear(200, 200), np.ones((1, 200)))


def test_a_torch_modules_parameters_count():
    torch = pytest.importorskip("torch")
    module = torch.nn.Linear(3, 3)
    module.weight = torch.nn.Parameter(torch.ones(()).expand(100_000, 100_000))
    with pytest.raises(InputError, match="The limit is"):
        lk.check_layer(module, torch.ones(3))
