import numpy as np
import pytest
from numpy.testing import assert_allclose

import layerkit as lk
from layerkit import optimizers
from layerkit.optimizers import SGD, Adam, AdamW
from tests.optimizers.helpers import SETTINGS, step


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-12), (np.float32, 1e-5)])
@pytest.mark.parametrize(("name", "settings"), SETTINGS)
def test_100_steps_are_pytorchs(name, settings, dtype, tolerance):
    torch = pytest.importorskip("torch")
    rng = np.random.default_rng(0)
    starts = [rng.standard_normal(shape, dtype) for shape in [(4, 3), (), (5,)]]
    ours = [lk.Parameter(start) for start in starts]
    theirs = [torch.nn.Parameter(torch.tensor(start)) for start in starts]

    def build(kit, params):
        groups = [{"params": params[:2]}, {"params": params[2], "lr": 0.003}]
        return getattr(kit, name)(groups, lr=0.01, **settings)

    pair = [build(optimizers, ours), build(torch.optim, theirs)]
    for count in range(100):
        if count == 50:  # go on from PyTorch's own state
            pair[0] = build(optimizers, ours)
            pair[0].load_state_dict(pair[1].state_dict())
        for p, q in zip(ours, theirs, strict=True):
            if rng.random() < 0.9:
                p.grad = np.asarray(rng.standard_normal(p.shape, dtype))
                q.grad = torch.tensor(p.grad)
        for optimizer in pair:
            optimizer.step()
            optimizer.zero_grad()
            optimizer.param_groups[0]["lr"] *= 0.99
    for p, q in zip(ours, theirs, strict=True):
        assert_allclose(p.data, q.detach().numpy(), rtol=tolerance, atol=tolerance, strict=True)


@pytest.mark.parametrize(
    ("make", "expected"),
    [
        (lambda ps: SGD(ps, 0.1, momentum=0.5), 1 - 0.2 - 0.3),
        (lambda ps: Adam(ps, 0.1), 0.8),
        (lambda ps: AdamW(ps, 0.1, weight_decay=1), (0.9 - 0.1) * 0.9 - 0.1),
    ],
)
def test_two_steps_on_paper(make, expected):
    p = lk.Parameter(1.0)
    optimizer = make([p])
    step(optimizer, 2)
    step(optimizer, 2)
    assert p.item() == pytest.approx(expected)
