"""What ``lk.derive`` prints is right elsewhere and reads well, or else it refuses."""

import ast
import math
import subprocess
import sys

import numpy as np
import pytest

import layerkit as lk
from layerkit.deriving.verifying import compiled
from layerkit.errors import DeriveError
from tests import paper_layers
from tests.paper_layers import score
from tests.tracing.expressions import EXPRESSIONS, inputs_for

SCALE = 1.5


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape)


def completed(cls, *example):
    """Return the source, and a subclass that has it. The example is an instance and its inputs."""
    source = lk.derive(*(example or [cls]))
    return source, type(cls.__name__, (cls,), {"backward": compiled(source, cls)})


class RMSNorm(lk.Function):
    signature = "x: ... n, gain: n"

    def __init__(self, eps=1e-3):
        self.eps = eps

    def forward(self, inputs):
        x, gain = inputs
        inverse = 1 / np.sqrt((x * x).mean(axis=-1, keepdims=True) + self.eps)
        return x * inverse * gain


def test_the_source_has_the_users_names_and_settings_and_no_lengths():
    source, derived = completed(RMSNorm)
    assert source.startswith("def backward(self, inputs, grad_outputs):\n    x, gain = inputs\n")
    assert "inverse = " in source
    assert "self.eps" in source
    numbers = {n.value for n in ast.walk(ast.parse(source)) if isinstance(n, ast.Constant)}
    assert numbers <= {True, 3}  # 3 is the power of the inverse root
    for shape in [(7,), (2, 1, 5, 7)]:
        lk.check_gradients(derived(eps=0.5), normal(*shape), normal(7))


def test_a_softmax_needs_no_path_through_its_maximum_and_reads_what_forward_saved():
    class Softmax(lk.Function):
        signature = "x: ... n"

        def forward(self, inputs):
            (x,) = inputs
            e = self.xp.exp(x - x.max(axis=-1, keepdims=True))
            self.y = e / e.sum(axis=-1, keepdims=True)
            return self.y

    assert lk.derive(Softmax).splitlines()[1:] == [
        "    (gy,) = grad_outputs",
        "    gx = self.y * (gy - (gy * self.y).sum(axis=-1, keepdims=True))",
        "    return gx",
    ]


@pytest.mark.slow
def test_settings_and_optional_inputs_that_the_example_lacks_get_their_branches():
    class Pool(lk.Function):
        signature = "x: rows columns, shift?: rows columns"

        def __init__(self, axis=0, is_squared=False):
            self.axis, self.is_squared = axis, is_squared

        def forward(self, inputs):
            x, shift = inputs
            h = x if shift is None else x + shift
            if self.is_squared:
                h = h**2
            return SCALE * np.tanh(h).mean(self.axis) / math.sqrt(h.shape[self.axis])

    source, derived = completed(Pool, Pool(), normal(3, 3))
    assert "SCALE" in source
    lk.check_gradients(derived(1, is_squared=True), normal(2, 5), normal(2, 5) / 2)
    lk.check_gradients(derived(-1), normal(4, 2))


@pytest.mark.slow
def test_a_forward_for_any_rank_is_right_at_another():
    class Dice(lk.Function):
        def forward(self, inputs):
            p, labels = inputs
            onehot = np.moveaxis(np.eye(p.shape[1])[labels], -1, 1)
            return (p * p * onehot).sum(axis=(0, *range(2, p.ndim))).mean()

    labels = np.random.default_rng(0).integers(2, size=(2, 4, 5))
    _, derived = completed(Dice, Dice(), normal(2, 3, 4, 5), labels)
    lk.check_gradients(derived(), normal(2, 3, 4), labels[..., 0])


@pytest.mark.parametrize(
    ("forward", "example", "other"),
    [
        (lambda self, x: x[0] ** getattr(self, "p", 2), {}, {"p": 4}),
        (lambda self, x: x[0] ** self.options.get("p", 2), {"options": {}}, {"options": {"p": 4}}),
        (
            lambda self, x: (
                x[0] ** (self.p[0] * self.p[1] if isinstance(self.p, tuple) else self.p)
            ),
            {"p": 2},
            {"p": (2, 3)},
        ),
    ],
    ids=["getattr", "get", "isinstance"],
)
@pytest.mark.slow
def test_a_setting_that_the_example_lacks_is_not_baked_in(forward, example, other):
    cls = type("Layer", (lk.Function,), {"forward": forward})
    layer = cls()
    vars(layer).update(example)
    elsewhere = completed(cls, layer, normal(3))[1]()
    vars(elsewhere).update(other)
    lk.check_gradients(elsewhere, normal(4))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("forward", "example", "other"),
    [
        (lambda _, x: np.tanh(x[0] * x[1]), [normal(3), np.arange(3)], [normal(2), normal(2) / 2]),
        (lambda _, x: np.tanh(x[0] @ x[1].T), [normal(3, 4)] * 2, [normal(2, 5), normal(3, 5)]),
        (lambda _, x: np.tanh(x[0] + x[1] if x[1:] else x[0]), [normal(3)], [normal(2)] * 2),
    ],
    ids=["soft targets", "equal shapes", "further input"],
)
def test_inputs_of_another_kind_are_served_without_a_signature(forward, example, other):
    cls = type("Layer", (lk.Function,), {"forward": forward})
    lk.check_gradients(completed(cls, cls(), *example)[1](), *other)


def test_any_number_of_inputs_is_refused():
    cls = type("Layer", (lk.Function,), {"forward": lambda _, inputs: np.stack(inputs)})
    with pytest.raises(DeriveError, match="any number of inputs"):
        lk.derive(cls(), normal(2), normal(2))


def test_a_surrogate_is_what_gets_derived():
    class Quantise(lk.Function):
        signature = "x: n"

        def forward(self, inputs):
            return np.rint(inputs[0])

        def surrogate_forward(self, inputs):
            return np.tanh(inputs[0])

    assert "np.tanh" in lk.derive(Quantise)


def test_the_module_and_the_class_are_left_as_they_were():
    before = dict(globals()), dict(vars(RMSNorm))
    lk.derive(RMSNorm)
    assert (globals(), dict(vars(RMSNorm))) == before


@pytest.mark.slow
def test_the_tracer_is_loaded_only_when_it_is_used():
    program = (
        "import sys, layerkit as lk; lk.check_layer('relu');"
        "assert not [m for m in sys.modules if m.startswith(('layerkit.trac', 'layerkit.deriv'))]"
    )
    subprocess.run([sys.executable, "-c", program], check=True)


def unsaved_draw(self, x):
    return x * np.random.normal(size=x.shape)  # here


def plain_python(self, x):
    return np.array([math.floor(1) * v for v in x.tolist()[0]]) * x  # here


def swallowed(self, x):
    try:
        return x * np.i0(x)  # here
    except Exception:
        return x


def by_value(self, x):
    if x.sum() > 1e9:  # here
        return x**2
    return x


@pytest.mark.parametrize(
    ("body", "advice"),
    [
        (unsaved_draw, "self.noise"),
        (plain_python, "Write this step"),
        (swallowed, "no rule for the derivative of `np.i0`"),
        (by_value, "np.where"),
    ],
)
def test_a_refusal_names_the_line_and_what_to_write(body, advice):
    class Layer(lk.Function):
        signature = "x: t n"
        compute = body

        def forward(self, inputs):
            return self.compute(*inputs)

    with pytest.raises(DeriveError, match="No backward for Layer") as raised:
        lk.derive(Layer)
    assert advice in str(raised.value)
    assert str(raised.value).endswith("# here")


class Stepped(lk.Function):
    signature = "x: n"

    def forward(self, inputs):
        return np.rint(inputs[0])


class Bare(lk.Function):
    def forward(self, inputs):
        return inputs[0] ** 2


@pytest.mark.parametrize(
    ("layer", "message"),
    [
        (Stepped, "surrogate_forward"),
        (Bare, "no inputs to derive from"),
        (lk.Function, "needs a forward"),
        (lk.Link, "takes an lk.Function"),
        (np.tanh, "takes an lk.Function"),
    ],
)
def test_what_has_nothing_to_derive_is_refused(layer, message):
    with pytest.raises(DeriveError, match=message):
        lk.derive(layer)


@pytest.mark.parametrize("layer", ["tanh", lk.functions.tanh])
def test_a_registered_layer_is_taken_by_name_or_as_a_function(layer):
    assert lk.derive(layer).startswith("def backward(")


@pytest.mark.slow
@pytest.mark.parametrize("name", ["linear", "relu", "softmax", "mse_loss"])
def test_a_forward_that_validates_and_takes_any_shape_is_derived(name):
    cls = lk.get(name)
    lk.check_layer(completed(cls, name)[1])


@pytest.mark.parametrize(
    "name",
    [
        *("running extremes", "average", "diff", "reduce", "norm", "matmul"),
        *("roll by lengths", "matrix power of a length"),
    ],
)
@pytest.mark.slow
def test_operations_whose_rules_branch_or_write_are_derived(name):
    expression = EXPRESSIONS[name]

    class Layer(lk.Function):
        def forward(self, inputs):
            return expression(*inputs)

    inputs = inputs_for(expression, np.random.default_rng(1))
    _, derived = completed(Layer, Layer(), *inputs)
    lk.check_gradients(derived(), *inputs_for(expression, np.random.default_rng(2)))


def test_a_length_that_is_read_in_a_function_from_a_dict_is_refused():
    class Layer(lk.Function):
        def forward(self, inputs):
            return EXPRESSIONS["roll by lengths"](*inputs)

    with pytest.raises(lk.errors.DeriveError, match="does not hold for a length"):
        lk.derive(Layer(), np.random.default_rng(1).standard_normal((3, 4)))


@pytest.mark.slow
@pytest.mark.parametrize("cls", paper_layers.right("first")[::5], ids=lambda cls: cls.__name__)
def test_a_layer_from_a_paper_is_right_at_other_shapes_and_settings(cls):
    result, text = score.derived(cls)
    assert result == "right", text


@pytest.mark.slow
def test_least_squares_drops_the_singular_values_that_numpy_drops():
    class Fit(lk.Function):
        signature = "a: t n, b: t"

        def forward(self, inputs):
            return np.linalg.lstsq(*inputs)[0]

    _, derived = completed(Fit, Fit(), normal(6, 3), normal(6))
    a = normal(400, 3)
    a[:, 2] = a[:, 1] + 1e-14 * normal(400)
    lk.check_gradients(derived(), lk.Variable(a, requires_grad=False), normal(400))


def test_a_refusal_with_no_step_at_fault_names_the_line_of_forward():
    class Steps(lk.Function):
        signature = "x: n"

        def forward(self, inputs):
            return np.floor(inputs[0])

    with pytest.raises(DeriveError, match=r"flat or stepped.*\n  line \d+, .*: def forward"):
        lk.derive(Steps)
