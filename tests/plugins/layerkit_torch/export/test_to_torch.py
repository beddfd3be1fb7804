import copy
import gc
import io
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import layerkit as lk
import layerkit_torch
from layerkit import links as L

torch = pytest.importorskip("torch")
checkpoint = pytest.importorskip("torch.utils.checkpoint").checkpoint
assert_close = torch.testing.assert_close
to_torch = layerkit_torch.to_torch


class Exp(lk.Function):
    def forward(self, inputs):
        self.y = np.exp(inputs[0])
        return self.y

    def backward(self, inputs, grad_outputs):
        return grad_outputs[0] * self.y


class Drop(lk.Function):
    def forward(self, inputs):
        (x,) = inputs
        self.mask = self.rng.random(x.shape) < 0.5
        return x * self.mask

    def backward(self, inputs, grad_outputs):
        return grad_outputs[0] * self.mask


class Counter(lk.Link):
    """Scales by a buffer that it then replaces, and counts in place in another."""

    def __init__(self):
        self.register_buffer("scale", np.float32(2))
        self.register_buffer("calls", np.zeros(1, np.int64))
        self.register_buffer("scratch", np.ones(2), persistent=False)

    def forward(self, x):
        y = x * self.scale
        if self.training:
            self.scale = self.scale + 1
            self.calls += 1
        return y


@pytest.fixture(autouse=True)
def _seed_torch():
    torch.manual_seed(0)


@pytest.fixture
def x():
    return torch.randn(5, 4, requires_grad=True)


def linear_of(module, x):
    return torch.nn.functional.linear(x, module.weight, module.bias)


@pytest.mark.parametrize("optimizer", [torch.optim.SGD, torch.optim.Adam])
def test_trains_like_the_same_network_in_pytorch(optimizer, x):
    link = lk.Sequential(L.Linear(4, 3), lambda h: h * h, L.Linear(3, 2))
    ours = to_torch(link)
    theirs = torch.nn.Sequential(torch.nn.Linear(4, 3), torch.nn.Identity(), torch.nn.Linear(3, 2))
    theirs[1].register_forward_hook(lambda module, args, h: h * h)
    theirs.load_state_dict(ours.state_dict())
    for model in (ours, theirs):
        stepper = optimizer(model.parameters(), lr=0.01)
        for _ in range(3):
            stepper.zero_grad()
            model(x).square().mean().backward()
            stepper.step()
    assert_close(ours.state_dict(), theirs.state_dict())
    np.testing.assert_allclose(link(x.detach().numpy()).data, theirs(x).detach(), atol=1e-5)
    assert all(parameter.grad is None for parameter in link.parameters())


def test_members_keep_their_names_and_kinds():
    link = lk.Chain(counter=Counter(), listed=lk.LinkList([L.Linear(2, 2)]))
    link.table = {1: [L.Linear(2, 2, bias=False)], "p": lk.Parameter(np.ones(2), False)}
    link.named = lk.ParameterDict(gain=lk.Parameter(np.ones(2)))
    module = to_torch(link)
    assert set(module.state_dict()) == set(link.state_dict())
    assert set(dict(module.named_buffers())) == set(dict(link.named_buffers()))
    assert {name: p.requires_grad for name, p in module.named_parameters()} == {
        name: p.requires_grad for name, p in link.named_parameters()
    }
    assert module.get_submodule("table.1.0")(torch.ones(2)).shape == (2,)
    assert "Counter" in repr(module)


def test_of_the_cpu_tensors_only_a_returned_gradient_is_copied(x):
    addresses = []

    class Spy(lk.Function):
        def forward(self, inputs):
            y = inputs[0] * 2
            addresses.extend([inputs[0].ctypes.data, y.ctypes.data])
            return y

        def backward(self, inputs, grad_outputs):
            gx = grad_outputs[0] * 2
            addresses.extend([grad_outputs[0].ctypes.data, gx.ctypes.data])
            return gx

    y, gy = to_torch(Spy())(x), torch.ones(5, 4)
    (gx,) = torch.autograd.grad(y, x, gy)
    shared = [a == tensor.data_ptr() for a, tensor in zip(addresses, (x, y, gy, gx), strict=True)]
    assert shared == [True, True, True, False]
    link = L.Linear(4, 3)
    assert to_torch(link).weight.data_ptr() == link.weight.data.ctypes.data


def saved_and_loaded(module):
    file = io.BytesIO()
    torch.save(module, file)
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False)


def assigned(module):
    state = {name: value + 1 for name, value in module.state_dict().items()}
    module.load_state_dict(state, assign=True)
    return module


@pytest.mark.parametrize(
    "change",
    [lambda m: m.double(), lambda m: m.bfloat16(), copy.deepcopy, saved_and_loaded, assigned],
)
def test_weights_never_go_stale(change, x):
    module = change(to_torch(L.Linear(4, 3)))
    with torch.no_grad():
        module.weight.mul_(3)
    x = x.to(module.weight.dtype)
    y, expected = module(x), linear_of(module, x)
    assert_close(y, expected)
    assert_close(*(torch.autograd.grad(z.sum(), [x, module.weight]) for z in (y, expected)))


def test_a_module_saved_by_release_0_1_0_loads_and_trains():
    # A wrapped Sequential(Linear, BatchNorm1d) in evaluation mode, with a dict of further links.
    module = torch.load(Path(__file__).parent / "data" / "module_0.1.0.pt", weights_only=False)
    y = module(torch.ones(1, 2))
    y.sum().backward()
    assert_close(y, torch.tensor([[4.0, 8.0]]), rtol=1e-4, atol=0)
    assert_close(module[0].weight.grad, torch.ones(2, 2), rtol=1e-4, atol=0)
    assert module.spare["head"].weight.tolist() == [[5, 5]]


def test_the_link_follows_a_conversion_but_not_a_copy():
    link = L.Linear(4, 3)
    module = to_torch(link).double()
    twin = copy.deepcopy(module)
    with torch.no_grad():
        module.weight.fill_(1)
        twin.weight.fill_(2)
    twin(torch.ones(4, dtype=torch.float64))
    np.testing.assert_array_equal(link.weight.data, np.ones((3, 4)), strict=True)


def test_functional_call_uses_the_given_tensors_only_for_that_call(x):
    link = L.Linear(4, 3)
    module, before = to_torch(link), link.weight.data
    weight = torch.ones(3, 4, requires_grad=True)
    torch.func.functional_call(module, {"weight": weight}, x).sum().backward()
    assert_close(weight.grad, x.detach().sum(0).expand(3, 4))
    assert module.weight.grad is None
    assert link.weight.data is before


def test_tied_weights_and_shared_children_stay_tied(x):
    first, second = L.Linear(4, 4), L.Linear(4, 4)
    second.weight = first.weight
    link = lk.Sequential(first, second, first)
    module = copy.deepcopy(to_torch(link))
    assert list(module.state_dict()) == list(link.state_dict())
    assert len(list(module.parameters())) == 3
    module(x).sum().backward()
    link(x.detach().numpy()).sum().backward()
    np.testing.assert_allclose(module.get_parameter("1.weight").grad, first.weight.grad, rtol=1e-6)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16])
def test_buffers_update_in_training_mode_only(dtype):
    module = to_torch(lk.Sequential(Counter())).to(dtype)
    x = torch.ones(2, dtype=dtype, requires_grad=True)
    (module(x) + module(x)).sum().backward()
    assert x.grad.tolist() == [5, 5]  # each backward saw the scale of its own forward
    module.eval()
    assert module(x).tolist() == [4, 4]
    expected = {"0.scale": torch.tensor(4, dtype=dtype), "0.calls": torch.tensor([2])}
    assert_close(module.state_dict(), expected)


def test_a_buffer_made_by_the_first_call_is_registered():
    class Late(lk.Link):
        def forward(self, x):
            if not hasattr(self, "first"):
                self.register_buffer("first", x.data)
            return x - self.first

    module = to_torch(Late())
    module(torch.ones(2))
    assert_close(module.state_dict(), {"first": torch.ones(2)})


def test_a_links_own_train_method_is_obeyed():
    class Frozen(lk.Chain):
        def train(self, mode=True):
            super().train(mode)
            self.counter.eval()
            return self

    module = to_torch(Frozen(counter=Counter())).train()
    assert module.training
    assert not module.counter.training


def test_nested_arguments_and_several_outputs(x):
    def layer(x, state, *, scale):
        h, index = state
        return x.sum() * scale, {"picked": h[index], "order": np.argsort(h.data), "note": "text"}

    h = torch.tensor([3.0, 1.0], requires_grad=True)
    total, rest = to_torch(layer)(x, (h, torch.tensor([0, 0])), scale=2)
    assert (total.shape, rest["order"].tolist(), rest["note"]) == ((), [1, 0], "text")
    rest["picked"].sum().backward(retain_graph=True)
    assert (h.grad.tolist(), x.grad) == ([2, 0], None)
    total.backward()
    assert_close(x.grad, torch.full_like(x, 2))


def test_a_function_class_takes_inputs_by_name(x):
    weight, bias = torch.randn(3, 4), torch.randn(3)
    y = to_torch(lk.get("linear"))(x, bias=bias, weight=weight)
    assert_close(y, x @ weight.T + bias)


def test_only_needed_gradients_are_asked_for(x):
    seen = []

    class Add(lk.Function):
        def forward(self, inputs):
            seen.append(self.needs_grad)
            return inputs[0] + inputs[1]

    add = to_torch(Add())
    add(x, x.detach())
    with torch.no_grad():
        add(x, x)
    with lk.no_grad():  # PyTorch's mode is the one that counts
        assert add(x, x).requires_grad
    assert seen == [(True, False), (False, False), (True, True)]


def test_the_gradient_of_a_sum_arrives_dense(x):
    class Identity(lk.Function):
        def forward(self, inputs):
            return inputs[0]

        def backward(self, inputs, grad_outputs):
            assert grad_outputs[0].flags.c_contiguous
            return grad_outputs

    for _ in range(2):
        to_torch(Identity())(x).sum().backward()
    assert_close(x.grad, torch.full_like(x, 2))


@pytest.mark.parametrize("edited", ["input", "weight"])
def test_an_edit_in_place_before_backward_raises(edited, x):
    module, h = to_torch(L.Linear(4, 3)), x * 1
    y = module(h)
    with torch.no_grad():
        (h if edited == "input" else module.weight).add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


@pytest.mark.parametrize(
    ("layer", "reference"),
    [
        (Exp(), torch.exp),
        (lambda v: v.reshape(-1), torch.flatten),
        (lambda v: v[::-1], torch.flipud),
    ],
)
def test_an_output_may_be_edited_in_place(layer, reference, x):
    before = x.detach().clone()
    y = to_torch(layer)(x).mul_(3)
    assert_close(x.detach(), before)
    assert_close(*(torch.autograd.grad(z.sum(), x) for z in (y, reference(x) * 3)))


@pytest.mark.parametrize("reentrant", [True, False])
def test_a_checkpoint_draws_the_same_mask_again(reentrant):
    drop, x = to_torch(Drop()), torch.ones(100, requires_grad=True)
    y = checkpoint(lambda x: drop(x).square(), x, use_reentrant=reentrant)
    y.sum().backward()
    assert_close(x.grad, 2 * y.detach())
    assert 20 < y.sum() < 80


def test_masks_follow_pytorchs_seed_and_leave_layerkits_stream_alone():
    drop, x = to_torch(Drop()), torch.ones(100)
    state = lk.rng().bit_generator.state
    first, second = drop(x), drop(x)
    torch.manual_seed(0)
    assert torch.equal(drop(x), first)
    assert not torch.equal(first, second)
    assert lk.rng().bit_generator.state == state


def test_a_layer_that_draws_nothing_leaves_pytorchs_generator_alone(x):
    before = torch.get_rng_state()
    to_torch(L.Linear(4, 3))(x).sum().backward()
    assert torch.equal(torch.get_rng_state(), before)


def test_what_backward_draws_follows_pytorchs_seed(x):
    class Dithered(Exp):
        def backward(self, inputs, grad_outputs):
            return self.rng.random(inputs[0].shape)

    def gradient(seed):
        torch.manual_seed(seed)
        return torch.autograd.grad(to_torch(Dithered())(x).sum(), x)[0].tolist()

    assert gradient(1) == gradient(1) != gradient(2)


def test_create_graph_gives_the_second_derivative(x):
    (gx,) = torch.autograd.grad(to_torch(Exp())(2 * x).sum(), x, create_graph=True)
    assert_close(torch.autograd.grad(gx.sum(), x)[0], 4 * (2 * x).exp())


def test_backward_frees_what_forward_saved(x):
    saved = []

    class Watched(Exp):
        def forward(self, inputs):
            saved.append(weakref.ref(self))
            return super().forward(inputs)

    loss = to_torch(Watched())(x).sum()
    loss.backward(retain_graph=True)
    assert saved[0]() is not None
    loss.backward()
    gc.collect()
    assert saved[0]() is None
    assert_close(x.grad, 2 * x.detach().exp())


def test_threads_may_share_a_link(x):
    link = L.Linear(4, 3)
    modules = [assigned(to_torch(link)), to_torch(link)] * 200
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda module: module(x), modules))
    assert_close(results, [linear_of(module, x) for module in modules])


@pytest.mark.slow
def test_runs_inside_torch_compile(x):
    module = to_torch(L.Linear(4, 3))
    y = torch.compile(lambda x: module(x).sin(), backend="eager")(x)
    assert_close(*(torch.autograd.grad(z.sum(), x) for z in (y, linear_of(module, x).sin())))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: to_torch(L.Linear(None, 3)), "Call it once"),
        (lambda: to_torch(L.Linear), "Link instance"),
        (lambda: to_torch(torch.nn.ReLU()), "Link instance"),
        (lambda: to_torch(L.Linear(2, 2).forward), "Pass the link"),
        (lambda: to_torch(lk.Chain(half=L.Linear(2, 2))), "'half'. Rename"),
        (lambda: to_torch(Exp())(lk.Variable(np.ones(2))), "takes tensors"),
        (lambda: to_torch(Exp())(torch.eye(2).to_sparse()), "dense tensors"),
    ],
)
def test_what_cannot_be_wrapped_is_refused(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make()


def test_a_member_changed_after_wrapping_is_refused(x):
    link = lk.Sequential(L.Linear(4, 3, bias=False))
    module = to_torch(link)
    link[0].bias = lk.Parameter(np.ones(3))
    with pytest.raises(lk.errors.LinkError, match="'bias' of Linear"):
        module(x)
    module.add_module("0", torch.nn.Identity())
    with pytest.raises(lk.errors.LinkError, match="'0' was added or replaced"):
        module(x)


def test_a_child_added_deep_down_after_wrapping_is_refused(x):
    link = lk.Sequential(lk.Sequential(L.Linear(4, 3)))
    module = to_torch(link)
    link[0][0].spare = [Counter()]
    with pytest.raises(lk.errors.LinkError, match=r"'spare\.0' was added .* in Linear"):
        module(x)


def test_a_call_that_raises_leaves_the_link_as_it_was():
    link = lk.Sequential(Counter(), L.Linear(4, 3))
    module = assigned(to_torch(link))
    module[0].training = False
    scale, weight = link[0].scale, link[1].weight.data
    with torch.no_grad(), pytest.raises(lk.InputError):
        module(torch.ones(5))
    assert link[0].scale is scale
    assert link[1].weight.data is weight
    assert link[0].training
    assert link[1].weight.requires_grad


def test_containers_can_be_indexed():
    link = lk.Sequential(L.Linear(2, 3), lk.functions.relu, L.Linear(3, 4))
    link.spare = {"head": L.Linear(4, 5)}
    module = to_torch(link)
    assert module[0].weight.shape == (3, 2)
    assert module[-1].weight.shape == (4, 3)
    assert module.spare["head"].weight.shape == (5, 4)


def test_a_shared_child_is_found_under_each_of_its_indices():
    shared = L.Linear(2, 2)
    module = to_torch(lk.Sequential(shared, L.Linear(2, 2), shared))
    assert module[-1] is module[2] is module[0]
    with pytest.raises(KeyError, match=r"These are: 0, 1, 2\."):
        module[3]


def test_a_replaced_buffer_that_is_not_persistent_stays_so():
    link = Counter()
    link.register_buffer("scale", np.float32(2), persistent=False)
    module = to_torch(link)
    module(torch.ones(2))
    assert module.scale == 3
    assert list(module.state_dict()) == ["calls"]
