"""Many gradients pass together, and a mistake in any one of them is still found and blamed."""

import numpy as np
import pytest

from tests.checks.gradients.judged import causes, check

ROWS, WIDTH = 3, 4


def chain(count, fault=None, scales=(), dtype=np.float64, calls=None):
    """Check h ← h + sin(h + s b) / 8 over ``count`` biases b. ``fault`` edits their gradients."""
    rng = np.random.default_rng(count)
    x, *biases = rng.standard_normal((ROWS, WIDTH)), *rng.uniform(-np.pi, np.pi, (count, WIDTH))
    scale = dict.fromkeys(range(1, count + 1), 1.0) | dict(scales)

    def run(inputs):
        h, steps = inputs[0], []
        for i, b in enumerate(inputs[1:], 1):
            steps.append(h + scale[i] * b)
            h = h + np.sin(steps[-1]) / 8
        return h, steps

    def backward(*arrays):
        *inputs, gh = arrays
        gradients = [None] * len(inputs)
        for i, step in reversed(list(enumerate(run(inputs)[1], 1))):
            inner = gh * np.cos(step) / 8
            gradients[i], gh = scale[i] * inner.sum(0), gh + inner
        gradients[0] = gh
        if fault:
            fault(gradients, inputs)
        return tuple(gradients)

    arrays = [array.astype(dtype) for array in (x, *biases)]
    return check(lambda *inputs: run(inputs)[0], backward, *arrays, calls=calls)


def times(factor, position, element=...):
    def fault(gradients, inputs):
        gradients[position][element] *= factor

    return fault


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_calls_do_not_grow_with_the_number_of_tensors(dtype):
    calls = []
    report = chain(200, dtype=dtype, calls=calls)
    assert report.verdict == "pass"
    assert len(calls) < 100  # one by one, each tensor takes 14
    assert 5e-7 < report.outcomes[0].resolution <= 2e-6


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "scales"),
    [
        pytest.param(times(1.01, 77), {}, id="one percent"),
        pytest.param(times(1 + 1e-5, 77), {}, id="ten in a million"),
        pytest.param(times(1.01, 77, element=2), {}, id="one element"),
        pytest.param(times(1.01, 77), {77: 1e-8}, id="a tiny gradient"),
        pytest.param(times(1.01, 77), {78: 1e4}, id="beside a huge gradient"),
    ],
)
def test_one_wrong_tensor_among_200_is_blamed(fault, scales):
    assert chain(200, fault, scales).wrong == [77]


@pytest.mark.parametrize(("factor", "cause"), [(0, "missing"), (np.nan, "nan"), (1e6, "scale")])
def test_a_gradient_cannot_set_its_own_allowance(factor, cause):
    report = chain(12, times(factor, 5))
    assert (report.wrong, causes(report)) == ([5], {cause})


def test_two_mistakes_do_not_cancel():
    def swap(gradients, inputs):
        gradients[3], gradients[4] = gradients[4], gradients[3]

    report = chain(12, swap)
    assert (report.wrong, causes(report)) == ([3, 4], {"swapped"})


def test_a_mistake_in_float32_alone_is_found():
    def fault(gradients, inputs):
        if inputs[0].dtype == np.float32:
            gradients[5] *= 1.01

    assert chain(12, fault, dtype=np.float32).wrong == [5]


def test_a_relu_that_rounds_across_its_kink_costs_no_measurement_in_float32():
    dtypes = []

    def forward(a, b, c, *others):
        dtypes.append(a.dtype)
        return np.maximum(a + b - c, 0) + sum(map(np.sin, others))

    def backward(a, b, c, *rest):
        *others, gy = rest
        g = gy * (a + b - c > 0)
        return g, g, -g, *(gy * np.cos(other) for other in others)

    inputs = np.random.default_rng(0).standard_normal((8, WIDTH)).astype(np.float32)
    inputs[:3, 0] = 1, 2.0**-25, 1  # a + b − c is 0 in float32, and positive in float64
    assert check(forward, backward, *inputs).verdict == "pass"
    assert dtypes.count(np.float32) < 38  # what one scan takes


def test_a_weak_path_to_an_output_that_others_move_is_checked():
    def forward(*inputs):
        return np.sin(inputs[0]), sum(inputs[1:]) + 1e-6 * inputs[0]

    def backward(x, *rest):
        *others, g_sin, g_sum = rest
        return g_sin * np.cos(x), *[g_sum] * len(others)

    inputs = np.random.default_rng(0).standard_normal((12, WIDTH))
    assert check(forward, backward, *inputs).wrong == [0]


@pytest.mark.parametrize(("slope", "wrong"), [(0.0, []), (0.5, []), (2.0, [0])])
def test_a_kink_in_one_tensor_gets_its_own_tests(slope, wrong):
    def forward(*inputs):
        return np.maximum(inputs[0], 0) + sum(map(np.sin, inputs[1:]))

    def backward(x, *rest):
        *others, gy = rest
        return gy * np.where(x == 0, slope, x > 0), *(gy * np.cos(other) for other in others)

    inputs = np.random.default_rng(0).standard_normal((12, WIDTH))
    inputs[0, 1] = 0
    assert check(forward, backward, *inputs).wrong == wrong


def test_a_kink_does_not_hide_a_mistake_beside_it():
    """The claim for |x| at zero is the mean of both sides, so the central difference agrees."""

    def forward(*inputs):
        return np.abs(inputs[0]) + sum(map(np.sin, inputs[1:]))

    def backward(x, *rest):
        *others, gy = rest
        slope = np.sign(x) * [1, 3, 1, 1]
        return gy * slope, *(gy * np.cos(other) for other in others)

    inputs = np.random.default_rng(0).standard_normal((12, WIDTH))
    inputs[0, 1] = 0
    assert check(forward, backward, *inputs).wrong == [0]
