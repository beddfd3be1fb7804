from functools import partial

import numpy as np
import pytest

import layerkit as lk
from tests.checks.collect.files import layers_in, run_program, verdicts, write

jax = pytest.importorskip("jax")
jnp = jax.numpy


@partial(jax.custom_vjp, nondiff_argnums=[2])
def power(x, gain, exponent):
    return gain * x**exponent


def power_backward(exponent, saved, gy):
    x, gain = saved
    return gy * gain * x ** (exponent - 1), None  # the factor is missing, and the gain's gradient


power.defvjp(lambda x, gain, exponent: (power(x, gain, exponent), (x, gain)), power_backward)


@jax.custom_jvp
def double(x):
    return 2 * x


double.defjvp(lambda primals, tangents: (double(*primals), double(*tangents)))

X = np.linspace(0.5, 1, 6, dtype="float32").reshape(2, 3)


def loss(x):
    return power(x, jnp.ones(3), 2).sum()


def scanned(x):
    return jax.lax.scan(lambda total, row: (total + loss(row), None), 0.0, x)[0]


@pytest.mark.parametrize(
    "program",
    [
        jax.grad(loss),
        jax.jit(jax.grad(loss)),
        jax.grad(jax.jit(loss)),
        jax.jit(jax.grad(scanned)),
        jax.vmap(jax.grad(loss)),
        jax.grad(lambda x: jax.vmap(loss)(x).sum()),
        jax.grad(jax.checkpoint(loss)),
    ],
    ids=["grad", "jit", "inner jit", "scan", "vmap", "inner vmap", "checkpoint"],
)
def test_a_call_is_recorded_once_and_changes_no_result(program):
    wanted = program(X)
    with lk.capture() as examples:
        assert np.array_equal(program(X), wanted)
    (example,) = examples
    assert lk.check_gradients(example, raises=False).wrong == [0]  # the gain was a constant


def test_a_rule_may_apply_its_function_to_tangents():
    with lk.capture() as examples:
        gradient = jax.jit(jax.grad(lambda x: jax.nn.relu(double(x)).sum()))(X)
    assert (gradient == 2).all()
    assert [example.layer for example in examples] == [double]  # relu is JAX's own
    lk.check_gradients(*examples)


def test_a_number_that_is_differentiated_is_checked():
    with lk.capture() as examples:
        jax.grad(lambda gain: power(0.5, gain, 2))(1.5)
    assert lk.check_gradients(*examples, raises=False).wrong == [1]


def test_a_call_with_no_float_is_left_out():
    with lk.capture() as examples:
        double(jnp.arange(3))
    assert examples == []


def test_a_compiled_program_loses_its_callbacks_after_a_while():
    step = jax.jit(jax.grad(loss))
    with lk.capture() as examples:
        assert "callback" in step.lower(X).as_text()
        for _ in range(300):
            step(X).block_until_ready()
        assert "callback" not in step.lower(X).as_text()
    assert len(examples) == 1


SCRIPT = """
import os, jax, jax.numpy as jnp

@jax.custom_jvp
def sine(x):
    return jnp.sin(x)

sine.defjvps(lambda v, y, x: -v * jnp.cos(x))

@jax.custom_vjp
def exp(x):
    return jnp.exp(x)

exp.defvjp(lambda x: (jnp.exp(x),) * 2, lambda y, gy: (gy * y,))

jax.jit(jax.grad(lambda x: exp(sine(x)).sum()))(jnp.linspace(-1, 1, 5)).block_until_ready()
jax.effects_barrier()
os._exit(0)
"""


@pytest.mark.slow
def test_a_scripts_rules_outlast_its_process(tmp_path):
    write(tmp_path / "train.py", SCRIPT)
    output = run_program("--json", "train.py", cwd=tmp_path, status=1).stdout
    assert verdicts(layers_in(output)) == {"sine": "fail", "exp": "pass"}
