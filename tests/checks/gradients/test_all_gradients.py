"""What the checker says when it cannot tell, and what it costs in calls and memory."""

import itertools
import re
import tracemalloc

import numpy as np
import pytest

from tests.checks.gradients.judged import check

X = np.random.default_rng(0).standard_normal((4, 6))


def tanh_grad(x, g):
    return g / np.cosh(x) ** 2


def test_a_forward_that_does_not_repeat_is_inconclusive():
    count = itertools.count()
    report = check(lambda x: x + next(count), lambda x, g: g, X)
    assert report.verdict == "inconclusive"
    assert "not repeatable" in str(report)
    assert "self.rng" in str(report)


@pytest.mark.parametrize(
    ("forward", "backward", "x"),
    [
        (np.log, lambda x, g: g / x, [1.0, -1.0]),
        (np.log, lambda x, g: g / x, [1.0, 0.0]),
        (np.exp, lambda x, g: g * np.exp(x), [1.0, 1000.0]),
    ],
)
def test_a_forward_that_is_not_finite_is_inconclusive(forward, backward, x):
    report = check(forward, backward, np.array(x))
    assert report.verdict == "inconclusive"
    assert "not finite" in str(report)


@pytest.mark.parametrize("factor", [1, 2])
@pytest.mark.parametrize(
    "forward",
    [lambda x: np.tanh(x) + 1e17, lambda x: np.tanh(x) + np.sin(1e18 * x)],
    ids=["absorbed", "hashed"],
)
def test_a_forward_that_is_all_noise_is_inconclusive(forward, factor):
    report = check(forward, lambda x, g: factor * tanh_grad(x, g), X)
    assert report.verdict == "inconclusive"
    assert "too noisy" in str(report)


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.float16])
def test_a_pass_states_an_error_that_it_does_see(dtype):
    def forward(x):
        return np.tanh(x.astype(dtype)).astype(float)

    stated = float(re.search(r"error of (\S+) would", str(check(forward, tanh_grad, X)))[1])
    assert stated < {np.float64: 2e-6, np.float32: 2e-4, np.float16: 0.1}[dtype]
    assert check(forward, lambda x, g: (1 + 4 * stated) * tanh_grad(x, g), X).verdict == "fail"


def test_a_layer_that_refuses_float64_is_measured_as_it_is():
    def forward(x):
        if x.dtype != np.float32:
            raise TypeError("float32 only")
        return np.tanh(x)

    x = X.astype(np.float32)
    assert check(forward, tanh_grad, x).verdict == "pass"
    assert check(forward, lambda x, g: 1.01 * tanh_grad(x, g), x).verdict == "fail"


LARGE = {
    "smooth": (np.tanh, tanh_grad, lambda x: x),
    "kinked": (lambda x: np.maximum(x, 0), lambda x, g: g * (x > 0), lambda x: x * (x < 1)),
    "rounded": (lambda x: np.tanh(x.astype(np.float32)).mean(), None, lambda x: x),
    "both": (
        lambda x: np.maximum(x.astype("f"), 0),
        lambda x, g: g * (x > 0),
        lambda x: x * (x < 1),
    ),
}


@pytest.mark.parametrize("size", [30_000, pytest.param(1_000_000, marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", LARGE)
def test_a_large_right_layer_takes_few_calls(name, size):
    forward, backward, shaped = LARGE[name]
    backward = backward or (lambda x, g: tanh_grad(x, g) / x.size)
    calls = []
    x = shaped(np.random.default_rng(0).standard_normal(size))
    assert check(forward, backward, x, calls=calls).verdict == "pass"
    assert len(calls) <= 150


def test_locating_a_fault_takes_a_logarithmic_number_of_calls_and_linear_memory():
    def one_off(x, g):
        d = tanh_grad(x, g)
        d[123] *= 2
        return d

    counts, peaks = [], []
    for size in (2**12, 2**16):
        calls = []
        tracemalloc.start()
        report = check(np.tanh, one_off, np.linspace(-1, 1, size), calls=calls)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
        counts.append(len(calls))
        assert f"1 of {size} elements; worst input 0[123]" in str(report)
    assert counts[1] <= counts[0] + 8 * 4
    assert peaks[1] <= 16 * peaks[0]
