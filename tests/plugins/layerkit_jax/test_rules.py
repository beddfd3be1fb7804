"""A hand-written rule is seen as JAX runs it, and blamed by name and line."""

import pytest

import layerkit as lk
from tests.checks.twins import only
from tests.plugins.layerkit_jax.layers import (
    averaging,
    averaging_backward,
    point,
    right,
    summary,
)

jax = pytest.importorskip("jax")
jnp = jax.numpy

X, GAIN = point()


def sine_by_vjp(value):
    function = jax.custom_vjp(lambda x: jnp.sin(x))
    function.defvjp(lambda x: (value(x), x), lambda x, gy: (gy * jnp.cos(x),))
    return function


def sine_by_jvp(value):
    function = jax.custom_jvp(lambda x: jnp.sin(x))
    function.defjvp(lambda x, dx: (value(x[0]), dx[0] * jnp.cos(x[0])))
    return function


@pytest.mark.parametrize("make", [sine_by_vjp, sine_by_jvp])
@pytest.mark.parametrize("wrap", [lambda f: f, lambda f: jax.jit(lambda x: 2 * f(x))])
def test_a_rule_must_give_the_functions_value(make, wrap):
    rewritten = make(lambda x: 2 * jnp.sin(x / 2) * jnp.cos(x / 2))
    lk.check_gradients(wrap(rewritten), X)
    (finding,) = lk.check_gradients(wrap(make(lambda x: jnp.sin(x) + 1)), X, raises=False).findings
    assert finding.cause == "value"
    assert "test_rules.py" in finding.location


@pytest.mark.slow
def test_a_value_that_differs_only_at_large_inputs_is_found():
    clipped = sine_by_vjp(lambda x: jnp.sin(jnp.clip(x, -50, 50)))
    (finding,) = lk.check_layer(clipped, GAIN, raises=False).findings
    assert (finding.check, finding.cause) == ("large-inputs", "value")


@pytest.mark.parametrize("wrap", [lambda f: f, jax.jit, jax.checkpoint])
def test_a_composite_blames_its_wrong_rule_in_the_first_line(wrap):
    sine = sine_by_vjp(jnp.sin)
    layer = wrap(lambda x, gain: sine(averaging(right(x, GAIN), sine(gain))))
    head = str(lk.check_gradients(layer, X, GAIN, raises=False)).splitlines()[0]
    assert "product.backward at " in head
    assert head.endswith(f":{averaging_backward.__code__.co_firstlineno} (averaging_backward)")


@pytest.mark.parametrize("wrap", [lambda f: f, jax.jit])
@pytest.mark.parametrize(("slope", "verdict"), [(1, "pass"), (0.5, "fail")])
def test_a_surrogate_stands_in_inside_a_composite_and_only_for_the_check(wrap, slope, verdict):
    rounded = jax.custom_vjp(lambda x: jnp.round(x))
    rounded.defvjp(lambda x: (rounded(x), None), lambda _, gy: (slope * gy,))
    rounded.surrogate_forward = lambda x: x
    layer = wrap(lambda x: rounded(3 * x) ** 2)
    before = layer(GAIN).tolist()
    assert [summary(layer, GAIN)[0] for _ in range(2)] == [verdict, verdict]
    assert layer(GAIN).tolist() == before


def test_a_plain_function_may_have_a_surrogate():
    def rounded(x):
        return x + jax.lax.stop_gradient(jnp.round(x) - x)

    rounded.surrogate_forward = lambda x: x
    lk.check_gradients(rounded, GAIN)
    rounded.surrogate_forward = lambda x: 2 * x
    assert summary(rounded, GAIN) == ("fail", {0}, {"scale"})


@pytest.mark.slow
def test_a_kink_between_right_calls_is_skipped():
    report = lk.check_layer(lambda x: jax.nn.relu(x) - jax.nn.relu(-x), GAIN)
    assert "the chain rule fails at their kinks" in str(report)


@pytest.mark.slow
def test_a_finding_has_jaxs_arrays_and_jaxs_advice():
    @jax.custom_vjp
    def take(table, index):
        return table[index]

    take.defvjp(
        lambda table, index: (table[index], (table, index)),
        lambda saved, gy: (jnp.zeros_like(saved[0]).at[saved[1]].set(gy), None),
    )
    report = only("repeated-indices", take, GAIN, kwargs={"index": jnp.arange(4)})
    (finding,) = report.findings
    assert all(isinstance(x, jax.Array) for x in (*finding.inputs, finding.kwargs["index"]))
    assert not lk.check_gradients(take, *finding.inputs, kwargs=finding.kwargs, raises=False)
    assert ".at[index].add" in finding.message
    assert "np.add.at" not in finding.message


def test_each_gradient_blames_the_rule_on_its_own_way():
    def negated(name):
        function = jax.custom_vjp(lambda x: x)
        function.defvjp(lambda x: (x, None), lambda _, gy: (-gy,))
        function.__name__ = name
        return function

    first, second = negated("first"), negated("second")
    report = lk.check_gradients(lambda a, b: first(a) + second(b), GAIN, GAIN, raises=False)
    assert "first.backward at" in str(report)
    assert "second.backward at" in str(report)
