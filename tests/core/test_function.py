from dataclasses import dataclass

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import layerkit as lk
from layerkit.errors import FunctionError, WriteError
from tests.core.helpers import Gain, leaf


def run(backward=Gain.backward, forward=Gain.forward):
    """Run a Gain with one method replaced, and return its inputs."""
    faulty = type("Faulty", (Gain,), {"forward": forward, "backward": backward})
    x, gain = leaf(np.ones((2, 3)), np.float32), leaf([1, 2, 3], np.float32)
    faulty()(x, gain).sum().backward()
    return x, gain


@pytest.mark.parametrize(
    ("result", "message"),
    [
        (np.ones((2, 3)), r"returned 1 gradient\(s\) for 2 input\(s\).*one per input"),
        ((None, None, None), r"returned 3 gradient"),
        ((None, np.ones((2, 3))), r"\(2, 3\) for input 1 \(gain\) of shape \(3,\).*over axis 0"),
        ((np.ones((3, 2)), None), r"input 0 \(x\).*transpose"),
        ((np.ones(6), None), r"input 0 \(x\).*reshape"),
        (("no", None), "returned a str"),
        ((np.ones((2, 3), complex), None), "complex"),
    ],
)
def test_a_wrong_result_of_backward_is_named(result, message):
    with pytest.raises(FunctionError, match=f"Faulty.backward.*{message}"):
        run(lambda *_: result)


def test_a_gradient_is_cast_and_none_is_zero():
    x, gain = run(lambda *_: (np.ones((2, 3), np.float64), None))
    assert x.grad.dtype == np.float32
    assert gain.grad is None


def scale_x(self, inputs, grad_outputs=None):
    x, gain = inputs
    x *= gain


def out_is_gain(self, inputs, grad_outputs):
    x, gain = inputs
    np.add(x[0], 1, out=gain)


def scale_gy(self, inputs, grad_outputs):
    grad_outputs[0][...] = inputs[0]


def through_self(self, inputs, grad_outputs):
    self.kept, (gy,) = inputs[1][:2], grad_outputs
    self.kept *= gy[0, :2]


def into_a_broadcast(self, inputs, grad_outputs):
    ones = np.broadcast_to(1.0, (2, 3))
    ones *= grad_outputs[0]


@pytest.mark.parametrize(
    ("methods", "message"),
    [
        ({"forward": scale_x}, r"forward wrote into input 0 \(x\)"),
        ({"backward": scale_x}, r"backward wrote into input 0 \(x\)"),
        ({"backward": out_is_gain}, r"backward wrote into input 1 \(gain\)"),
        ({"backward": scale_gy}, r"backward wrote into grad_outputs\[0\]"),
        ({"backward": through_self}, r"backward wrote into input 1 \(gain\)"),
        ({"backward": into_a_broadcast}, "backward wrote into a read-only array"),
    ],
)
def test_a_write_names_the_function_the_array_and_the_fix(methods, message):
    with pytest.raises(WriteError, match=rf"Faulty.{message}.*\.copy\(\)"):
        run(**methods)


def test_outputs_are_read_only_and_the_callers_arrays_stay_writable():
    x = np.ones(2)
    assert not Gain()(x, x).data.flags.writeable
    assert x.flags.writeable


@pytest.mark.parametrize(
    "misuse", [lambda t: t * 2, np.exp, lambda t: t.shape, lambda t: t[:, 0], lambda t: 1 + t]
)
def test_the_tuple_is_no_array(misuse):
    with pytest.raises(FunctionError, match="unpack"):
        run(forward=lambda self, inputs: misuse(inputs))
    with pytest.raises(FunctionError, match="unpack"):
        run(lambda self, inputs, grad_outputs: misuse(grad_outputs))


def test_a_forward_without_return():
    with pytest.raises(FunctionError, match=r"Faulty\.forward returned None"):
        run(forward=lambda *_: None)


@dataclass(frozen=True)
class Affine(lk.Function):
    scale: float = 1.0
    signature = "x: ..., shift?: ..."

    def forward(self, inputs):
        x, shift = inputs
        return x * self.scale + (0 if shift is None else shift)

    def backward(self, inputs, grad_outputs):
        return grad_outputs[0] * self.scale, grad_outputs[0]


def test_apply_binds_inputs_first_and_gives_the_rest_to_the_constructor():
    x = leaf(2)
    assert Affine.apply(x, None, 3).item() == 6
    assert Affine.apply(shift=1, x=x, scale=3).item() == 7
    Affine.apply(x, scale=5).backward()
    assert x.grad == 5
    with pytest.raises(TypeError, match="x twice"):
        Affine.apply(x, x=x)
    with pytest.raises(TypeError, match="takes only x, gain, but got axis"):
        Gain.apply(x, x, axis=0)


def test_without_a_signature_trailing_nones_are_dropped():
    @dataclass(slots=True)
    class Count(lk.Function):
        start: int = 0

        def forward(self, inputs):
            return self.start + len(inputs)

    assert Count.apply(1.0, None, 2.0, None, None, start=10).item() == 13


def test_a_bare_number_takes_the_arrays_precision():
    assert Affine()(leaf(2, np.float32), 1).dtype == np.float32


@pytest.mark.parametrize(
    ("value", "message"), [("text", "str"), (np.ones(1, complex), "Complex"), ([leaf(1)], "stack")]
)
def test_an_input_that_is_no_array_of_reals(value, message):
    with pytest.raises(lk.InputError, match=rf"Gain, input 1 \(gain\).*{message}"):
        Gain()(np.ones(1), value)


def test_check_type_forward_runs_before_forward():
    class Positive(Gain):
        def check_type_forward(self, inputs):
            if (inputs[1] < 0).any():
                raise lk.InputError("gain is negative")

        def forward(self, inputs):
            assert self.xp is np
            assert (inputs[1] >= 0).all()
            return super().forward(inputs)

    assert Positive()([2.0], [3.0]).item() == 6
    with pytest.raises(lk.InputError, match="negative"):
        Positive()([2.0], [-3.0])


def test_rng_differs_between_calls_and_follows_the_seed():
    class Noise(lk.Function):
        def forward(self, inputs):
            return self.rng.random(3)

    noise = Noise()
    lk.seed(5)
    first = noise().data
    with lk.seeded(5):
        assert_array_equal(noise().data, first)
    second = noise().data
    lk.seed(5)
    assert_array_equal([noise().data, noise().data], [first, second])
    assert (first != second).all()


def test_a_function_for_the_seed_is_asked_at_the_first_draw_only():
    seeds = [-1, 5]
    with lk.seeded(seeds.pop):
        assert seeds == [-1, 5]
        assert [lk.rng().random(), lk.rng().random()] == list(np.random.default_rng(5).random(2))
    with lk.seeded(seeds.pop), pytest.raises(ValueError, match="not -1"):
        lk.rng()


@pytest.mark.parametrize(
    ("method", "wrong", "fix"),
    [
        ("forward", lambda self, x, gain: x * gain, "self, inputs"),
        ("forward", staticmethod(lambda ctx, x: x), "self, inputs"),
        ("check_type_forward", lambda self: None, "self, inputs"),
        ("backward", lambda self, gy: gy, "self, inputs, grad_outputs"),
    ],
)
def test_a_method_with_other_arguments_is_shown_the_right_ones(method, wrong, fix):
    faulty = type("Faulty", (Gain,), {method: wrong})
    with pytest.raises(FunctionError, match=rf"Faulty.{method} .*`def {method}\({fix}\)`"):
        faulty()(leaf(np.ones((2, 3))), np.ones(3)).sum().backward()


@pytest.mark.parametrize("method", ["forward", "backward"])
def test_a_type_error_from_within_a_method_is_left_alone(method):
    with pytest.raises(TypeError, match="has no len") as caught:
        run(**{method: lambda *_: len(3)})
    assert not isinstance(caught.value, FunctionError)


def test_a_forward_that_computes_with_variables_is_told_to_use_arrays():
    with pytest.raises(FunctionError, match=r"returned a Variable.*plain arrays.*as an input"):
        run(forward=lambda self, inputs: inputs[0] * lk.Parameter(2.0))


def test_apply_lists_its_arguments_when_a_setting_is_unknown():
    with pytest.raises(TypeError, match=r"^SoftmaxFunction.*'dim'.*arguments are x, axis"):
        lk.functions.softmax(np.ones(3), dim=0)
