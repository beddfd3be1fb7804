"""The bridge to PyTorch, on CUDA tensors. There is no stand-in for these."""

import pytest

import layerkit as lk
import layerkit_torch
from layerkit import functions as F
from layerkit import links as L
from tests.plugins.layerkit_torch.checking.layers import Averaging, Right, Writing, summary

torch = pytest.importorskip("torch")
nn, assert_close, to_torch = torch.nn, torch.testing.assert_close, layerkit_torch.to_torch
pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(not torch.cuda.is_available(), reason="PyTorch finds no GPU"),
]


@pytest.fixture(autouse=True)
def _seed_torch():
    torch.manual_seed(0)


def normal(*shape, dtype=torch.float32):
    return torch.randn(shape, device="cuda").to(dtype)


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.float16, torch.bfloat16])
def test_a_function_is_judged_in_every_dtype(dtype):
    point = normal(3, 4, dtype=dtype), normal(4, dtype=dtype)
    lk.check_gradients(Right, *point)
    assert summary(lk.check_gradients(Averaging, *point, raises=False)) == ("fail", {1}, {"scale"})


def test_a_write_into_the_upstream_gradient_is_found():
    for layer in (Writing, lambda x, gain: Writing.apply(x, gain).sin()):
        assert "wrote into" in str(lk.check_gradients(layer, normal(3, 4), normal(4), raises=False))


@pytest.mark.parametrize(
    ("make", "shape"),
    [
        (lambda: nn.Linear(64, 64), (32, 64)),
        (lambda: nn.LazyLinear(3), (5, 4)),
        (lambda: nn.Dropout(), (5, 4)),
        (lambda: nn.Sequential(nn.Linear(4, 3), nn.BatchNorm1d(3), nn.Dropout()), (5, 4)),
        (lambda: nn.Conv2d(32, 32, 3), (8, 32, 16, 16)),
        (lambda: nn.LSTM(16, 16), (3, 4, 16)),
        (lambda: nn.Upsample(scale_factor=3, mode="bilinear"), (2, 3, 8, 8)),
        (lambda: nn.TransformerEncoderLayer(16, 2, 16, activation="gelu"), (5, 2, 16)),
    ],
    ids=["linear", "lazy", "dropout", "stateful", "conv", "lstm", "upsample", "transformer"],
)
def test_pytorchs_own_layers_pass_and_leave_its_random_state(make, shape):
    layer, x = make().cuda(), normal(*shape)
    before = torch.get_rng_state(), torch.cuda.get_rng_state()
    assert lk.check_layer(layer, x).verdict == "pass"
    assert_close((torch.get_rng_state(), torch.cuda.get_rng_state()), before)


@pytest.mark.parametrize("seed", range(3))
def test_convolutions_are_not_judged_in_tf32(seed):
    torch.manual_seed(seed)
    layer = nn.Sequential(nn.Conv2d(64, 64, 3), nn.Tanh(), nn.Conv2d(64, 64, 3)).cuda()
    x = torch.randn(8, 64, 16, 16).cuda()
    assert lk.check_layer(layer, x, seed=seed).verdict == "pass"
    assert torch.backends.cudnn.allow_tf32


def test_a_sum_by_atomic_adds_passes_with_deterministic_algorithms():
    groups = torch.arange(4096, device="cuda") % 4
    torch.use_deterministic_algorithms(True)
    try:
        report = lk.check_layer(
            lambda x: x.new_zeros(4).index_add(0, groups[: len(x)], x), normal(4096)
        )
    finally:
        torch.use_deterministic_algorithms(False)
    assert report.verdict == "pass"


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_wrapped_link_trains_on_the_device(dtype):
    ours = to_torch(lk.Sequential(L.Linear(4, 3, bias=False), L.BatchNorm1d(3)))
    theirs = nn.Sequential(nn.Linear(4, 3, bias=False), nn.BatchNorm1d(3))
    theirs.load_state_dict(ours.state_dict())
    x, target = normal(8, 4, dtype=dtype), normal(8, 3, dtype=dtype)
    for model in (ours, theirs):
        optimizer = torch.optim.SGD(model.to("cuda", dtype).parameters(), lr=0.1)
        for _ in range(3):
            optimizer.zero_grad()
            nn.functional.mse_loss(model(x), target).backward()
            optimizer.step()
    error = 16 * torch.finfo(dtype).eps
    assert_close(ours.state_dict(), theirs.state_dict(), atol=error, rtol=error)


@pytest.mark.parametrize("reentrant", [True, False])
def test_a_checkpoint_draws_the_same_mask_again(reentrant):
    from torch.utils.checkpoint import checkpoint

    drop, x = to_torch(F.dropout), torch.ones(100, device="cuda", requires_grad=True)
    y = checkpoint(lambda x: drop(x).square(), x, use_reentrant=reentrant)
    y.sum().backward()
    assert_close(x.grad, 2 * y.detach())
    assert 20 < y.count_nonzero() < 80
