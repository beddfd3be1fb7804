"""The leaves come from the graph, and the layer is left as it was found."""

import types
from functools import partial

import pytest

import layerkit as lk
from tests.plugins.layerkit_torch.checking.layers import (
    Averaging,
    GainModule,
    Right,
    failed_checks,
)

torch = pytest.importorskip("torch")
nn = torch.nn

X = torch.randn(3, 4, generator=torch.Generator().manual_seed(0))


def through_a_list(function):
    modules = [GainModule(function)]
    return lambda x: modules[0](x)


def through_an_attribute(function):
    config = types.SimpleNamespace(model=GainModule(function))
    return lambda x: config.model(x)


def through_a_helper(function):
    module = GainModule(function)

    def helper(x):
        return module(x)

    return lambda x: helper(x)


def through_a_class(function):
    class Registry:
        model = GainModule(function)

    return lambda x: Registry.model(x)


def bare(function):
    gain = nn.Parameter(torch.randn(4))
    return lambda x: function.apply(x, gain)


def bare_on_a_class(function):
    class Weights:
        gain = nn.Parameter(torch.randn(4))

    return lambda x: function.apply(x, Weights.gain)


def bound_by_partial(function):
    return partial(lambda gain, x: function.apply(x, gain), nn.Parameter(torch.randn(4)))


def inside_a_reentrant_checkpoint(function):
    from torch.utils.checkpoint import checkpoint

    module = GainModule(function)
    return lambda x: checkpoint(module, x, use_reentrant=True)


@pytest.mark.parametrize(
    ("make", "name"),
    [
        (through_a_list, "modules.0.gain"),
        (through_an_attribute, "config.model.gain"),
        (through_a_helper, "helper.module.gain"),
        (through_a_class, "GainModule.gain"),
        (bare, "gain"),
        (bare_on_a_class, "parameter 0"),
        (bound_by_partial, "0"),
        (inside_a_reentrant_checkpoint, "module.gain"),
    ],
)
def test_a_parameter_is_checked_however_it_is_reached(make, name):
    assert name in str(lk.check_gradients(make(Right), X))
    report = lk.check_gradients(make(Averaging), X, raises=False)
    assert report.wrong == [name]
    assert "Gain.backward at" in str(report).splitlines()[0]


def test_a_parameter_that_no_search_finds_is_put_back():
    class Weights:
        gain = nn.Parameter(torch.randn(4))

    gain, address = Weights.gain.detach().clone(), Weights.gain.data_ptr()
    Weights.gain.grad = grad = torch.ones(4)
    lk.check_layer(lambda x: x * Weights.gain, X)
    assert torch.equal(Weights.gain, gain)
    assert (Weights.gain.data_ptr(), Weights.gain.requires_grad) == (address, True)
    assert Weights.gain.grad is grad
    assert grad.tolist() == [1, 1, 1, 1]


def test_the_state_of_a_module_that_no_search_finds_is_replayed():
    class Registry:
        model = nn.BatchNorm1d(4)

    lk.check_gradients(lambda x: Registry.model(x) * Registry.model.num_batches_tracked, X)
    assert Registry.model.num_batches_tracked == 0
    assert not Registry.model.running_mean.any()


def test_a_teacher_under_no_grad_has_no_gradient_to_check():
    student, teacher = nn.Linear(4, 2), nn.Linear(4, 2)

    def loss(x):
        with torch.no_grad():
            target = teacher(X)
        return (student(x) - target).square()

    text = str(lk.check_gradients(loss, X))
    assert "student.weight" in text
    assert "teacher" not in text


def test_a_tensor_that_was_computed_before_the_check_is_a_leaf_of_its_own():
    weight = nn.Parameter(torch.randn(4))
    doubled = 2 * weight
    for layer in (lambda x: x * doubled + weight, partial(lambda d, x: x * d, doubled)):
        lk.check_gradients(layer, X)
    assert lk.check_gradients(lambda x: Averaging.apply(x, doubled), X, raises=False).wrong == [
        "doubled"
    ]
    doubled.sum().backward()
    assert weight.grad.tolist() == [2, 2, 2, 2]


def test_the_callers_graph_and_hooks_do_not_notice():
    model, seen = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4)), []
    model[0].weight.register_hook(lambda grad: seen.append("hook"))
    model[0].bias.register_post_accumulate_grad_hook(lambda p: seen.append("step"))
    loss = model(X).square().sum()
    lk.check_layer(model, X)
    assert seen == []
    loss.backward()
    assert sorted(seen) == ["hook", "step"]


def test_a_hidden_state_from_earlier_calls_is_a_constant():
    class Recurrent(nn.LSTMCell):
        state = None

        def forward(self, x):
            self.state = super().forward(x, self.state)
            return self.state[0]

    cell = Recurrent(4, 2)
    output = cell(X)
    lk.check_gradients(cell, X)
    assert cell.state[0] is output
    output.sum().backward()


def test_a_lazy_module_is_still_lazy():
    module = nn.LazyLinear(2)
    lk.check_layer(module, X)
    assert type(module) is nn.LazyLinear
    assert module.has_uninitialized_params()
    assert module(torch.ones(1, 7)).shape == (1, 2)


def test_a_leaf_that_each_call_makes_is_not_a_parameter():
    def layer(x):
        probe = torch.ones(4, requires_grad=True)
        (slope,) = torch.autograd.grad((x * probe).sin().sum(), probe, create_graph=True)
        return slope

    assert "parameter" not in str(lk.check_gradients(layer, X))


def test_a_complex_parameter_is_checked():
    weight = nn.Parameter(torch.randn(4, dtype=torch.complex64))
    assert "weight" in str(lk.check_gradients(lambda x: (x * weight).abs(), X))
    report = lk.check_gradients(lambda x: Right.apply(x * 1j, weight).abs(), X, raises=False)
    assert report.verdict == "fail"


def test_a_keyword_is_a_setting_or_a_checked_tensor():
    def layer(x, *, gain, function):
        return function.apply(x, gain)

    gain = torch.randn(4)
    lk.check_layer(layer, X, kwargs={"gain": gain, "function": Right})
    for call in [
        lk.Example(layer, X, kwargs={"gain": gain, "function": Averaging}),
        lk.Example(Averaging, X, kwargs={"gain": gain}),
    ]:
        assert lk.check_gradients(call, raises=False).wrong == ["gain"]


def test_a_function_of_a_module_is_checked_in_both_modes_but_not_as_a_module():
    class Careless(nn.Module):
        def forward(self, x):
            return nn.functional.dropout(x, 0.5)

    module = Careless()
    assert failed_checks(lambda x: module(x), X) == {"eval-mode"}
    assert module.training


def test_a_layer_may_differentiate_its_input_inside_forward():
    def slope(x):
        return torch.autograd.grad(x.sin().sum(), x, create_graph=True)[0]

    lk.check_gradients(slope, X)


@pytest.mark.slow
def test_a_transformer_keeps_its_route_where_no_gradient_is_asked_for():
    layer = nn.TransformerEncoderLayer(4, 2, 4, activation="gelu", batch_first=True)
    padding = torch.tensor([[False, False, True]])
    encoder = nn.TransformerEncoder(layer, 1).eval()
    lk.check_gradients(encoder, X[None], kwargs={"src_key_padding_mask": padding})
    assert torch.backends.mha.get_fastpath_enabled()


def test_a_recurrent_module_takes_doubles():
    lk.check_gradients(nn.GRU(4, 2), X.double())


def test_the_callers_autocast_does_not_keep_old_weights():
    with torch.autocast("cpu"):
        lk.check_gradients(nn.Linear(4, 2), X)


def test_a_parameter_behind_a_reference_that_no_search_finds_is_still_registered():
    class Reference:
        __slots__ = ("target",)

    class Aliased(GainModule):
        def forward(self, x):
            return self.function.apply(x, self.reference.target)

    def aliased(function):
        module = Aliased(function)
        module.reference = Reference()
        module.reference.target = module.gain
        return module

    assert failed_checks(aliased(Right), X) == set()
    assert lk.check_gradients(aliased(Averaging), X, raises=False).wrong == ["gain"]


def test_a_module_with_lazy_buffers_passes():
    lk.check_layer(nn.LazyBatchNorm1d(), X)


def test_a_size_stays_a_size():
    lk.check_gradients(lambda x, size: x.reshape(size.numel()), X, X.shape)


def test_an_argument_without_a_derivative_gets_the_way_to_make_it_a_constant():
    loss, labels, kwargs = (
        nn.functional.cross_entropy,
        torch.tensor([0, 3, 1]),
        {"weight": X[0].abs()},
    )
    with pytest.raises(lk.InputError, match="set requires_grad=True on the other inputs"):
        lk.check_gradients(loss, X, labels, kwargs=kwargs)
    lk.check_gradients(loss, X.clone().requires_grad_(), labels, kwargs=kwargs)
