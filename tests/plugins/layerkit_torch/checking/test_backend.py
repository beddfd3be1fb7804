import copy
import subprocess
import sys
import textwrap
import types
import warnings
from functools import partial

import numpy as np
import pytest

import layerkit as lk
from tests.gradient_cases import CASES
from tests.plugins.layerkit_torch.checking.layers import (
    Averaging,
    GainModule,
    Right,
    Writing,
    failed_checks,
    point,
    product_with,
    summary,
)

torch = pytest.importorskip("torch")
checkpoint = pytest.importorskip("torch.utils.checkpoint").checkpoint
nn = torch.nn


@pytest.fixture(autouse=True)
def _seed_torch():
    torch.manual_seed(0)


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.float16, torch.bfloat16])
def test_a_function_is_judged_in_every_dtype(dtype):
    lk.check_gradients(Right, *point(dtype))
    report = lk.check_gradients(Averaging, *point(dtype), raises=False)
    assert summary(report) == ("fail", {1}, {"scale"})


def test_a_mistake_that_only_bfloat16_meets_is_found():
    def backward(x, gain, gy):
        return gy * gain * (2 if gy.dtype == torch.bfloat16 else 1), (gy * x).sum(0)

    report = lk.check_gradients(product_with(backward), *point(torch.bfloat16), raises=False)
    assert set(report.wrong) == {0}


@pytest.mark.parametrize(
    "layer", [Averaging, Averaging.apply, lambda x, gain: Averaging.apply(x, gain)]
)
def test_a_report_shows_the_users_names_and_line(layer):
    text = str(lk.check_gradients(layer, *point(), raises=False))
    assert "wrong gradient for input gain (4,)" in text
    assert f"layers.py:{Averaging.backward.__code__.co_firstlineno}" in text


def test_a_broadcast_gradient_is_left_to_the_engine_to_sum():
    lk.check_layer(product_with(lambda x, gain, gy: (gy * gain, gy * x)), *point())
    halved = product_with(lambda x, gain, gy: (gy * gain, gy * x / 2))
    assert summary(lk.check_gradients(halved, *point(), raises=False)) == ("fail", {1}, {"scale"})


@pytest.mark.parametrize("deep", [False, True])
def test_a_shape_that_the_engine_refuses_is_diagnosed(deep):
    x, gain = point()
    function = product_with(lambda x, gain, gy: (gy * gain, (gy * x).sum(1)))
    call = (nn.Sequential(GainModule(function), nn.Tanh()), x) if deep else (function, x, gain)
    report = lk.check_gradients(*call, raises=False)
    assert summary(report) == ("fail", {"0.gain" if deep else 1}, {"shape"})


@pytest.mark.parametrize(
    ("backward", "message"),
    [
        (lambda x, gain, gy: gy * gain, r"1 gradient\(s\) for 2 argument"),
        (lambda x, gain, gy: (gy * gain, 1.0), "a float for argument 1"),
        (lambda x, gain, gy: (gy.data.mul_(gain), x.sum(0)), r"wrote into grad_outputs\[0\]"),
        (lambda x, gain, gy: (gy * gain, x.mul_(gy).sum(0)), r"wrote into input 0 \(x\)"),
    ],
)
def test_a_backward_that_breaks_the_rules_fails(backward, message):
    with pytest.raises(lk.CheckFailed, match=message):
        lk.check_gradients(product_with(backward), *point())


@pytest.mark.parametrize("deep", [False, True])
def test_a_write_into_the_upstream_gradient_is_found(deep):
    x, gain = point()
    call = (nn.Sequential(GainModule(Writing), nn.Tanh()), x) if deep else (Writing, x, gain)
    text = str(lk.check_gradients(*call, raises=False))
    assert "Gain.backward wrote into grad_outputs[0]" in text
    assert f"layers.py:{Writing.backward.__code__.co_firstlineno}" in text
    assert "_checking" not in text


@pytest.mark.parametrize("declared", [True, False])
def test_a_write_into_an_input_must_be_declared(declared):
    class Double(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            if declared:
                ctx.mark_dirty(x)
            return x.mul_(2)

        @staticmethod
        def backward(ctx, gy):
            return 2 * gy

    x = torch.ones(3)
    report = lk.check_gradients(Double, x, raises=False)
    assert report.verdict == ("pass" if declared else "fail")
    assert declared or "mark_dirty" in str(report)
    assert x.tolist() == [1, 1, 1]


def test_settings_keep_their_positions_and_constant_outputs_are_passed_over():
    class Scale(torch.autograd.Function):
        @staticmethod
        def forward(factor, x, mode, y):
            return factor * x + y, x.mean(), mode

        @staticmethod
        def setup_context(ctx, inputs, output):
            ctx.factor = inputs[0]
            ctx.mark_non_differentiable(output[1])

        @staticmethod
        def backward(ctx, gy, *unused):
            return None, ctx.factor * gy, None, -gy

    report = lk.check_gradients(Scale, 2.5, torch.randn(3), "mode", torch.randn(3), raises=False)
    assert summary(report) == ("fail", {3}, {"sign"})
    assert "input y" in str(report)


def test_tensors_that_require_no_gradient_beside_one_that_does_are_constants():
    x, gain = point()
    lk.check_gradients(Averaging, x.requires_grad_(), gain)
    assert x.grad is None


def test_a_cut_graph_fails():
    report = lk.check_gradients(lambda x: x.detach() * 2, torch.randn(3), raises=False)
    assert summary(report) == ("fail", {0}, {"missing"})


def test_a_nested_input_counts_as_one_position():
    def layer(pair, scale):
        return Averaging.apply(pair["x"], pair["gain"]) * scale

    x, gain = point()
    report = lk.check_gradients(layer, {"x": x, "gain": gain}, torch.randn(4), raises=False)
    assert set(report.wrong) == {0}
    assert "wrong gradient for input pair['gain']" in str(report).replace('"', "'")


def test_a_modules_parameters_are_checked_by_name():
    model = nn.Sequential(nn.Linear(4, 4).requires_grad_(False), GainModule(Averaging))
    report = lk.check_gradients(model, torch.randn(3, 4), raises=False)
    assert summary(report) == ("fail", {"1.gain"}, {"scale"})
    assert f"layers.py:{Averaging.backward.__code__.co_firstlineno}" in str(report)


def test_so_are_those_of_a_module_that_a_callable_refers_to():
    inner = GainModule(Averaging)
    report = lk.check_gradients(lambda x: inner(x).tanh(), torch.randn(3, 4), raises=False)
    assert set(report.wrong) == {"inner.gain"}


def test_a_function_may_use_part_of_a_module_whatever_its_names():
    model = nn.ModuleDict({"links": GainModule(Right), "unused": nn.Linear(2, 2)})
    assert failed_checks(lambda x: model.links(x), torch.randn(3, 4)) == set()


@pytest.mark.parametrize(("slope", "verdict"), [(1, "pass"), (0, "fail")])
def test_a_straight_through_estimator_is_judged_by_its_surrogate(slope, verdict):
    class Round(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return x.round()

        @staticmethod
        def surrogate_forward(x):
            return x

        @staticmethod
        def backward(ctx, gy):
            return slope * gy

    for layer in (Round, lambda x: Round.apply(3 * x).sin()):
        assert lk.check_gradients(layer, torch.randn(5), raises=False).verdict == verdict
    assert Round.apply(torch.tensor(0.7)) == 1


class Restless(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Dropout())
        self.generator, self.mixer = torch.Generator().manual_seed(1), torch.randn(4, 4)
        self.calls, self.history = 0, []

    def forward(self, x):
        self.calls += 1
        self.history.append(self.calls)
        noise = torch.rand(4, generator=self.generator) + torch.randn_like(x)
        return self.body(x @ self.mixer) * noise * self.calls


def test_what_examples_draw_follows_the_seed_and_leaves_pytorchs_state():
    drawn = []

    class Net(nn.Linear):
        @classmethod
        def examples(cls, rng):
            layer, x = cls(3, 2), torch.randn(4, 3)
            drawn.append((layer.weight.tolist(), x.tolist()))
            yield lk.Example(layer, x)

    def first_example(seed):
        drawn.clear()
        torch.rand(1)
        before = torch.get_rng_state()
        lk.check_layer(Net, seed=seed)
        assert torch.equal(torch.get_rng_state(), before)
        return drawn[0]

    assert first_example(1) == first_example(1) != first_example(2)


def test_a_gpus_generator_is_replayed_too(monkeypatch):
    generator = torch.Generator()
    monkeypatch.setattr(torch.cuda, "default_generators", (generator,))

    class Noisy(nn.LazyLinear):
        cls_to_become = None

        def forward(self, x):  # as on a GPU, the numbers fill x in the order of its memory
            noise = torch.empty_like(x).uniform_(generator=torch.cuda.default_generators[0])
            return super().forward(x * noise if self.training else x)

    before = generator.get_state()
    assert lk.check_layer(Noisy(2), torch.randn(5, 4)).verdict == "pass"
    assert torch.equal(generator.get_state(), before)


def test_randomness_and_state_are_replayed_and_left_as_they_were():
    module, x = Restless(), torch.randn(6, 4)
    before, draws = copy.deepcopy(module), torch.get_rng_state()
    parameters = list(module.parameters())
    lk.check_gradients(module, x)
    assert torch.equal(torch.get_rng_state(), draws)
    assert torch.equal(module.generator.get_state(), before.generator.get_state())
    torch.testing.assert_close(module.state_dict(), before.state_dict(), rtol=0, atol=0)
    assert (module.calls, module.history, module.training) == (0, [], True)
    assert all(
        p is q and p.grad is None for p, q in zip(module.parameters(), parameters, strict=True)
    )
    assert torch.get_default_dtype() == torch.float32


@pytest.mark.parametrize("reentrant", [True, False])
def test_a_module_that_runs_forward_again_in_backward(reentrant):
    class Thrifty(nn.Sequential):
        def forward(self, x):
            return checkpoint(super().forward, x, use_reentrant=reentrant)

    module = Thrifty(nn.Linear(4, 4), nn.BatchNorm1d(4), GainModule(Averaging))
    assert set(lk.check_gradients(module, torch.randn(3, 4), raises=False).wrong) == {"2.gain"}
    assert module[1].num_batches_tracked == 0


def test_code_that_only_runs_in_float32_is_still_judged():
    weight = torch.randn(4, 4, requires_grad=True)
    lk.check_layer(lambda x: x @ weight, torch.randn(3, 4))
    assert weight.grad is None

    def backward(x, gain, gy):
        return gy * gain, -(torch.ones(3) @ (gy * x))

    report = lk.check_gradients(product_with(backward), *point(), raises=False)
    assert summary(report) == ("fail", {1}, {"sign"})


def test_the_callers_grad_mode_does_not_matter():
    with torch.no_grad():
        lk.check_gradients(Right, *point())
    with torch.inference_mode():
        lk.check_gradients(nn.Linear(4, 2), torch.randn(3, 4))


def test_the_contract_reaches_pytorch_code():
    def unasked(x, gain, gy):
        return (gy.view(-1).view(gy.shape) * gain), (gy * x).sum(0)

    assert failed_checks(Right, *point()) == set()
    assert failed_checks(product_with(unasked), *point()) == {"layout"}


def test_needs_input_grad_follows_each_subset():
    class Confused(torch.autograd.Function):
        @staticmethod
        def forward(ctx, a, b):
            return a + b

        @staticmethod
        def backward(ctx, gy):
            return (gy, gy) if ctx.needs_input_grad[0] else (None, None)

    assert failed_checks(Confused, torch.randn(3), torch.randn(3)) == {"needs-grad"}


def test_members_that_a_module_forgot_to_register_are_named():
    class Forgetful(nn.Module):
        def __init__(self):
            super().__init__()
            self.layers, self.mean = [nn.Linear(4, 4)], torch.zeros(4)

        def forward(self, x):
            y = self.layers[0](x) - self.mean
            if self.training:
                self.mean = 0.9 * self.mean + 0.1 * x.detach().mean(0)
            return y

    report = lk.check_layer(Forgetful(), torch.randn(3, 4), raises=False)
    messages = {finding.check: finding.message for finding in report.findings}
    assert messages.keys() == {"registered", "state-dict"}
    assert "layers takes a gradient" in messages["registered"]
    assert "misses mean" in messages["state-dict"]


def tied():
    first, second = nn.Linear(4, 4), nn.Linear(4, 4)
    second.weight = first.weight
    return nn.Sequential(first, nn.ReLU(inplace=True), second, first)


STOCK = {
    "tied": lambda: (tied(), torch.randn(3, 4)),
    "in-place": lambda: (nn.ReLU(inplace=True), torch.randn(3, 4)),
    "class": lambda: (nn.GELU, torch.randn(3, 4)),
    "lazy": lambda: (nn.LazyLinear(2), torch.randn(3, 4)),
    "doubles": lambda: (nn.Linear(4, 2), np.ones((3, 4))),
    "bfloat16": lambda: (nn.LayerNorm(4).bfloat16(), torch.randn(3, 4).bfloat16()),
    "dropout": lambda: (nn.Dropout(), torch.randn(5, 4)),
    "batch-norm": lambda: (nn.BatchNorm2d(2), torch.randn(3, 2, 2, 2)),
    "conv": lambda: (nn.Conv2d(2, 2, 2), torch.randn(2, 2, 3, 3)),
    "embedding": lambda: (nn.Embedding(5, 3, sparse=True), torch.tensor([1, 4, 1])),
    "lstm": lambda: (nn.LSTM(2, 2), torch.randn(3, 1, 2), tuple(torch.randn(2, 1, 1, 2))),
    "weight-norm": lambda: (
        nn.utils.parametrizations.weight_norm(nn.Linear(4, 2)),
        torch.randn(3, 4),
    ),
    "spectral-norm": lambda: (
        nn.utils.parametrizations.spectral_norm(nn.Linear(4, 2)).eval(),
        torch.randn(3, 4),
    ),
    "attention": lambda: (nn.MultiheadAttention(4, 2), *torch.randn(3, 2, 2, 4)),
    "loss": lambda: (nn.functional.cross_entropy, torch.randn(3, 4), torch.tensor([0, 3, 1])),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", STOCK)
def test_pytorchs_own_layers_pass(name):
    has_many_parameters = name in ("lstm", "attention")  # the whole contract takes seconds
    (lk.check_gradients if has_many_parameters else lk.check_layer)(*STOCK[name]())


#: Their only mistake is a broadcast axis left on a gradient, which in PyTorch is none.
SUMMED_BY_PYTORCH = {"scale_shift_unsummed", "linear_bias_keeps_dims"}


def as_torch(case):
    def tensors(arrays):
        return tuple(None if a is None else torch.from_numpy(np.array(a)) for a in arrays)

    class Layer(torch.autograd.Function):
        @staticmethod
        def forward(ctx, *inputs):
            ctx.inputs = tuple(x.detach().numpy() for x in inputs)
            return tensors(case.forward(ctx.inputs))

        @staticmethod
        def backward(ctx, *grads):
            return tensors(case.backward(ctx.inputs, tuple(gy.numpy() for gy in grads)))

    return Layer


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES[::2], ids=lambda case: case.name)
def test_the_gradient_cases_get_the_same_verdicts_and_causes(case):
    class Ours(lk.Function):
        def forward(self, inputs):
            return case.forward(inputs)

        def backward(self, inputs, grad_outputs):
            return case.backward(inputs, grad_outputs)

    inputs = case.inputs(np.random.default_rng(0))
    with warnings.catch_warnings(action="ignore"):
        tensors = [torch.tensor(np.array(x)) for x in inputs]
        found = summary(lk.check_gradients(as_torch(case), *tensors, raises=False))
        wrong = set() if case.name in SUMMED_BY_PYTORCH else set(case.wrong)
        assert found[:2] == ("fail" if wrong else "pass", wrong)
        if wrong and sum(x.size for x in inputs) < 100_000:  # the large take seconds each
            assert found == summary(lk.check_gradients(Ours(), *inputs, raises=False))


@pytest.mark.slow
@pytest.mark.parametrize(("name", "status"), [("Cube", 1), ("Net", 0), ("Bare", 3)])
def test_the_command_takes_a_class_in_a_file(name, status, tmp_path):
    source = """
        import torch
        import layerkit as lk

        class Cube(torch.autograd.Function):
            @staticmethod
            def forward(ctx, x):
                ctx.save_for_backward(x)
                return x**3

            @staticmethod
            def backward(ctx, gy):
                return gy * ctx.saved_tensors[0] ** 2

            @classmethod
            def examples(cls, rng):
                yield lk.Example(cls, rng.standard_normal((4, 3)))

        class Bare(torch.nn.Linear):
            pass

        class Net(Bare):
            @classmethod
            def examples(cls, rng):
                yield lk.Example(cls(3, 2), torch.randn(4, 3))
    """
    (tmp_path / "mine.py").write_text(textwrap.dedent(source))
    command = [sys.executable, "-m", "layerkit", "check", f"mine.py:{name}"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == status, result.stdout + result.stderr
    assert {1: "backward at mine.py:11", 0: "Net", 3: "def examples"}[status] in result.stdout


@pytest.mark.parametrize(("function", "wrong"), [(Right, []), (Averaging, [1])])
def test_a_function_around_an_autograd_function_may_be_given_arrays(function, wrong):
    module, apply = types.ModuleType("layers"), function.apply
    module.Gain = function

    def helper(x, gain, scale=1):
        return apply(x, gain) * scale

    inputs = np.arange(8.0).reshape(2, 4), np.arange(4.0)
    for layer in [
        lambda x, gain: function.apply(x, gain),
        lambda x, gain: module.Gain.apply(x, gain),
        lambda x, gain: helper(x, gain),
        partial(helper, scale=2),
    ]:
        assert lk.check_gradients(layer, *inputs, raises=False).wrong == wrong
