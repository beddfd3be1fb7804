"""Higher derivatives, forward mode and ``torch.func``, against the same maths in PyTorch."""

import numpy as np
import pytest

import layerkit as lk
import layerkit_torch
from layerkit import functions as F
from layerkit import links as L
from tests.plugins.gate import Gate

torch = pytest.importorskip("torch")
from torch.autograd import forward_ad  # noqa: E402
from torch.func import functional_call, grad, hessian, jacfwd, jacrev, jvp, vjp, vmap  # noqa: E402

assert_close = torch.testing.assert_close
to_torch = layerkit_torch.to_torch


def gate(x, w):
    return x.tanh() * w, x * x, x.argmax()


def loss_of(layer):
    def loss(x, w):
        a, b, _ = layer(x.sin(), w)
        return (a * a + a * b).sum()

    return loss


def normal(*shape):
    return torch.randn(shape, dtype=torch.float64)


@pytest.fixture(autouse=True)
def _seed_torch():
    torch.manual_seed(0)


def penalized(f, x, w):
    x, w = x[0, 0].clone().requires_grad_(), w.clone().requires_grad_()
    (first,) = torch.autograd.grad(f(x, w), x, create_graph=True)
    (second,) = torch.autograd.grad(first.square().sum(), w, create_graph=True)
    (second.square().sum() + f(x, w)).backward()
    return first, second, x.grad, w.grad


def backward_after(f, x, w):
    w = w.clone().requires_grad_()
    vmap(grad(f), (0, None))(x[0], w).square().sum().backward()
    return w.grad


def mapped_backward(f, x, w):
    y = f(x[0, 0], w := w.clone().requires_grad_())
    return vmap(lambda gy: torch.autograd.grad(y, w, gy, retain_graph=True))(x[0, 0])


def late_pullback(f, x, w):
    _, pullback = vjp(f, x[0, 0], w)
    with torch.no_grad():
        return pullback(w[0]), pullback(w[1])


def dual(f, x, w):
    with torch.no_grad(), forward_ad.dual_level():
        return forward_ad.unpack_dual(f(forward_ad.make_dual(x[0, 0], x[0, 1]), w)).tangent


def dual_backward(f, x, w):
    w = w.clone().requires_grad_()
    with forward_ad.dual_level():
        (gw,) = torch.autograd.grad(f(forward_ad.make_dual(x[0, 0], x[0, 1]), w), w)
        return forward_ad.unpack_dual(gw).tangent


ROWS = (0, None)
USES = {
    "create_graph": penalized,
    "grad": lambda f, x, w: grad(f, (0, 1))(x[0, 0], w),
    "grad-grad": lambda f, x, w: grad(lambda w: grad(f)(x[0, 0], w).square().sum())(w),
    "vmap": lambda f, x, w: vmap(f, (1, None))(x[0].T, w),
    "vmap-vmap": lambda f, x, w: vmap(vmap(f, ROWS), (1, 0))(x, x[0]),
    "vmap-grad": lambda f, x, w: vmap(grad(f, (0, 1)), ROWS)(x[0], w),
    "vmap-vmap-grad": lambda f, x, w: vmap(vmap(grad(f), ROWS), (None, 0))(x[0], x[1]),
    "grad-vmap": lambda f, x, w: grad(lambda w: vmap(f, ROWS)(x[0], w).square().sum())(w),
    "grad-vmap-grad": lambda f, x, w: grad(lambda w: vmap(grad(f), ROWS)(x[0], w).sum())(w),
    "backward-vmap-grad": backward_after,
    "vmap-backward": mapped_backward,
    "vjp": late_pullback,
    "jacrev-jacrev": lambda f, x, w: jacrev(jacrev(f), 1)(x[0, 0], w),
    "vmap-jacrev-grad": lambda f, x, w: vmap(jacrev(grad(f)), ROWS)(x[0], w),
    "jvp": lambda f, x, w: jvp(f, (x[0, 0], w), (x[0, 1], x[0, 2])),
    "jacfwd-vmap": lambda f, x, w: jacfwd(vmap(f, ROWS), 1)(x[0], w),
    "jacfwd-jacfwd": lambda f, x, w: jacfwd(jacfwd(f))(x[0, 0], w),
    "jacrev-jacfwd": lambda f, x, w: jacrev(jacfwd(f))(x[0, 0], w),
    "vmap-hessian": lambda f, x, w: vmap(hessian(f), ROWS)(x[0], w),
    "dual": dual,
    "dual-backward": dual_backward,
}


@pytest.mark.parametrize("use", USES.values(), ids=USES)
def test_agrees_with_pytorch(use):
    x, w = normal(2, 3, 4), normal(4)
    assert_close(use(loss_of(to_torch(Gate)), x, w), use(loss_of(gate), x, w))


def test_forward_runs_once_for_each_sample(monkeypatch):
    monkeypatch.setattr(Gate, "calls", 0)
    vmap(jacrev(lambda x, w: to_torch(Gate)(x, w)[0]))(normal(3, 4), normal(3, 4))
    assert Gate.calls == 3


def test_an_integer_output_is_mapped():
    x = normal(3, 4)
    assert_close(vmap(to_torch(Gate))(x, x), vmap(gate)(x, x))


def test_a_constant_is_asked_for_no_gradient():
    seen = []

    class Watched(Gate):
        def backward(self, inputs, grad_outputs):
            seen.append(self.needs_grad)
            return super().backward(inputs, grad_outputs)

    vmap(grad(loss_of(to_torch(Watched)), 1), ROWS)(normal(2, 4), normal(4))
    assert seen == [(False, True)] * 2


def test_a_gradient_that_only_some_samples_have_is_zero_in_the_others():
    choose = to_torch(lambda a, b: (a if a.data[0] > 0 else b).sum())
    x = torch.tensor([[1.0], [-1.0]])
    assert [g.tolist() for g in vmap(grad(choose, (0, 1)))(x, x)] == [[[1], [0]], [[0], [1]]]


def test_bfloat16_keeps_its_dtype():
    x = torch.randn(3, 4).bfloat16()
    found = vmap(grad(lambda x: to_torch(F.tanh)(x).sum()))(x)
    assert_close(found, (1 - x.float().tanh() ** 2).bfloat16())


def test_a_layer_that_cannot_be_traced_fails_only_at_its_second_derivative():
    class Opaque(lk.Function):
        def forward(self, inputs):
            return inputs[0] ** 2

        def backward(self, inputs, grad_outputs):
            return np.frombuffer((2 * inputs[0] * grad_outputs[0]).tobytes()).reshape(())

    slope, x = grad(to_torch(Opaque)), normal()
    assert_close(slope(x), 2 * x)
    with pytest.raises(lk.errors.GraphError, match="Opaque cannot be differentiated twice"):
        grad(slope)(x)


def test_the_second_derivatives_pass_the_check():
    lk.check_gradients(to_torch(F.softmax), normal(2, 3), order=2)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_a_wgan_gp_step_has_pytorchs_gradients(dtype):
    def critic(kit, container):
        layers = kit.Conv2d(1, 2, 3), kit.ReLU(), kit.Flatten(), kit.Linear(8, 5), kit.LayerNorm(5)
        return container(*layers, kit.GELU(), kit.Linear(5, 1))

    def gradients(module):
        between = (share * real + (1 - share) * fake).requires_grad_()
        (slope,) = torch.autograd.grad(module(between).sum(), between, create_graph=True)
        penalty = (slope.flatten(1).norm(dim=1) - 1).square().mean()
        (module(fake).mean() - module(real).mean() + 10 * penalty).backward()
        return {name: p.grad for name, p in module.named_parameters()}

    (real, fake), share = normal(2, 6, 1, 4, 4).to(dtype), torch.rand(6, 1, 1, 1, dtype=dtype)
    ours = to_torch(critic(L, lk.Sequential)).to(dtype)
    theirs = critic(torch.nn, torch.nn.Sequential).to(dtype)
    theirs.load_state_dict(ours.state_dict())
    tolerance = 1e-4 if dtype == torch.float32 else 1e-10
    assert_close(gradients(ours), gradients(theirs), rtol=tolerance, atol=tolerance)


def test_per_sample_gradients_with_integer_inputs():
    ours = to_torch(lk.Sequential(L.Embedding(5, 4), L.Linear(4, 3)))
    theirs = torch.nn.Sequential(torch.nn.Embedding(5, 4), torch.nn.Linear(4, 3))
    theirs.load_state_dict(ours.state_dict())
    tokens, labels = torch.randint(5, (6, 2)), torch.randint(3, (6, 2))

    def gradients(module, cross_entropy):
        def loss(params, tokens, labels):
            return cross_entropy(functional_call(module, params, tokens), labels)

        return vmap(grad(loss), (None, 0, 0))(state_of(module)[0], tokens, labels)

    expected = gradients(theirs, torch.nn.functional.cross_entropy)
    assert_close(gradients(ours, to_torch(F.cross_entropy)), expected)


def networks():
    ours = to_torch(lk.Sequential(L.Linear(4, 3), L.BatchNorm1d(3), F.tanh)).double()
    theirs = torch.nn.Sequential(torch.nn.Linear(4, 3), torch.nn.BatchNorm1d(3), torch.nn.Tanh())
    ours(normal(5, 4))
    theirs.double().load_state_dict(ours.state_dict())
    return ours, theirs


def state_of(module):
    return ({k: v.detach() for k, v in module.named_parameters()}, dict(module.named_buffers()))


def call_loss(module):
    return lambda params, buffers, x: functional_call(module, (params, buffers), x).square().sum()


def test_per_sample_gradients_of_a_link_with_buffers():
    x = normal(6, 1, 4)
    found = [vmap(grad(call_loss(m)), (None, None, 0))(*state_of(m.eval()), x) for m in networks()]
    assert_close(*found)


def test_buffers_change_once_under_a_second_derivative():
    x, (ours, theirs) = normal(6, 4), networks()
    found = [jacrev(grad(call_loss(m), 2), 2)(*state_of(m), x) for m in (ours, theirs)]
    assert_close(*found)
    assert_close(ours.state_dict(), theirs.state_dict())


def test_an_ensemble_updates_each_members_buffers():
    x, found = normal(2, 6, 4), []
    for module in networks():
        params, buffers = torch.func.stack_module_state([module, module])
        found.append((vmap(grad(call_loss(module)))(params, buffers, x), buffers))
    assert_close(*found)


def test_a_buffer_that_samples_share_may_not_change():
    module, _ = networks()
    before = {name: value.clone() for name, value in module.state_dict().items()}
    with pytest.raises(lk.errors.LinkError, match=r"'running_mean'.*\.eval\(\)"):
        vmap(module)(normal(2, 6, 4))
    assert_close(module.state_dict(), before)


def test_a_buffer_cannot_be_made_under_a_transform():
    class Late(lk.Link):
        def forward(self, x):
            if getattr(self, "first", None) is None:
                self.register_buffer("first", x.data)
            return x - self.first

    module = to_torch(Late())
    with pytest.raises(lk.errors.LinkError, match="Call the module once outside"):
        grad(module)(normal())
    module(torch.tensor(2.0))
    assert vmap(module)(torch.ones(2)).tolist() == [-1, -1]


@pytest.mark.parametrize("outer", ["same", "different"])
@pytest.mark.parametrize("inner", ["same", "different"])
@pytest.mark.parametrize("is_mapped", [True, False])
def test_masks_follow_the_randomness_of_each_vmap(outer, inner, is_mapped):
    def both(x):
        y, pullback = vjp(to_torch(F.dropout), x if is_mapped else torch.ones(64))
        return y, *pullback(torch.ones(64))

    y, gx = vmap(vmap(both, randomness=inner), randomness=outer)(torch.ones(2, 3, 64))
    assert_close(gx, y)
    expected = (2 if outer == "different" else 1) * (3 if inner == "different" else 1)
    assert len(y.flatten(0, 1).unique(dim=0)) == expected
    assert torch.equal(y[0], y[1]) == (outer == "same")


def test_vmap_leaves_the_generator_alone_if_nothing_is_drawn():
    before = torch.get_rng_state()
    vmap(to_torch(F.tanh), randomness="different")(torch.ones(2))
    assert torch.equal(torch.get_rng_state(), before)


def test_a_second_derivative_has_forwards_mask():
    x = torch.ones(64, requires_grad=True)
    y = to_torch(lambda x: F.dropout(x) * x)(x)
    (gx,) = torch.autograd.grad(y.sum(), x, create_graph=True)
    assert_close(torch.autograd.grad(gx.sum(), x)[0], 2 * y)


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda x: vmap(to_torch(F.dropout))(x), "randomness='different'"),
        (lambda x: vmap(to_torch(F.tanh))(x[:0]), "empty batch"),
        (lambda x: vmap(to_torch(lambda v: v[v > 0]))(x.tril()), "differ in shape"),
        (
            lambda x: torch.autograd.functional.jacobian(to_torch(F.tanh), x, vectorize=True),
            "torch.func.jacrev",
        ),
    ],
)
def test_what_cannot_be_mapped_is_refused(use, message):
    with pytest.raises(lk.LayerkitError, match=message):
        use(torch.ones(2, 2))
