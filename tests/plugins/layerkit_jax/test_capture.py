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


def transposed(function):
    return jax.linear_transpose(function, X)(X)[0]


def exported(function):
    program = jax.export.export(function)(X)
    assert program.unordered_effects == program.vjp().unordered_effects == ()  # or it is not saved
    return program.call(X)


def exported_for_any_length(function):
    rows = jax.ShapeDtypeStruct(jax.export.symbolic_shape("n, 3"), X.dtype)
    return jax.export.export(function)(rows).call(X)


def shaped_for_any_length(function):
    rows = jax.ShapeDtypeStruct(jax.export.symbolic_shape("n, 3"), X.dtype)
    return str(jax.eval_shape(function, rows).shape)


def mapped_over_nothing(function):
    return jax.vmap(function)(X[:0])


def sharded(function):
    mesh, rows = jax.make_mesh((1,), ("rows",)), jax.sharding.PartitionSpec("rows")
    x = jax.device_put(X, jax.sharding.NamedSharding(mesh, rows))
    return jax.shard_map(function, mesh=mesh, in_specs=rows, out_specs=rows)(x)


@pytest.mark.parametrize(
    "use",
    [
        transposed,
        exported,
        exported_for_any_length,
        shaped_for_any_length,
        mapped_over_nothing,
        sharded,
    ],
)
def test_recording_stops_no_transform(use):
    function = jax.jit(lambda x: double(x))
    wanted = use(function)
    with lk.capture():
        function(X)  # its trace, with the callback, is now in JAX's cache
        assert np.array_equal(use(function), wanted)


@pytest.mark.slow
def test_a_pallas_kernel_that_calls_a_rule_still_lowers():
    from jax.experimental import pallas

    def kernel(x, y):
        y[...] = double(x[...])

    x = jnp.ones((8, 128))
    launch = jax.jit(pallas.pallas_call(kernel, out_shape=jax.ShapeDtypeStruct(x.shape, x.dtype)))
    with lk.capture():
        assert "tpu_custom_call" in launch.trace(x).lower(lowering_platforms=("tpu",)).as_text()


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


def test_a_users_rule_for_a_function_of_jaxs_is_recorded():
    sine = jax.custom_vjp(jnp.sin)
    sine.defvjp(lambda x: (jnp.sin(x), x), lambda x, gy: (-gy * jnp.cos(x),))
    with lk.capture() as examples:
        jax.grad(lambda x: jax.nn.softplus(sine(x)).sum())(X)
    (example,) = examples
    assert lk.check_gradients(example, raises=False).wrong == [0]


@pytest.mark.parametrize(("factor", "wrong"), [(2, []), (1, [0])])
def test_a_custom_gradient_is_recorded(factor, wrong):
    @jax.custom_gradient
    def square(x):
        return x * x, lambda gy: factor * x * gy

    with lk.capture() as examples:
        jax.grad(lambda x: square(x).sum())(X)
    assert lk.check_gradients(*examples, raises=False).wrong == wrong


WITH_EQUINOX = """
import equinox as eqx, jax, jax.numpy as jnp

@eqx.filter_custom_vjp
def sine(x, gain):
    return gain * jnp.sin(x)

sine.def_fwd(lambda perturbed, x, gain: (gain * jnp.sin(x), None))
sine.def_bwd(lambda saved, gy, perturbed, x, gain: gy * gain * jnp.cos(x))

@eqx.filter_custom_vjp
def cosine(x):
    return jnp.cos(x)

cosine.def_fwd(lambda perturbed, x: (jnp.cos(x), None))
cosine.def_bwd(lambda saved, gy, perturbed, x: gy * jnp.sin(x))

@eqx.filter_custom_jvp
def exp(x):
    return jnp.exp(x)

exp.def_jvp(lambda primals, tangents: (jnp.exp(*primals), jnp.exp(*primals) * tangents[0]))

jax.grad(lambda x: exp(cosine(sine(x, jnp.ones(5)))).sum())(jnp.linspace(-1, 1, 5))
"""


@pytest.mark.slow
def test_equinoxs_rules_get_the_users_names_and_keys(tmp_path):
    pytest.importorskip("equinox")
    write(tmp_path / "train.py", WITH_EQUINOX)
    write(tmp_path / "pyproject.toml", '[tool.layerkit.layers."train.sine"]\nwaive.ties = "none"')
    result = run_program("train.py", cwd=tmp_path, status=1)
    assert "train.sine" not in result.stderr  # a key that matches nothing gets a warning
    output = result.stdout
    summary = [line.split()[:2] for line in output.splitlines()[:6:2]]
    assert sorted(summary) == [["cosine", "fail"], ["exp", "pass"], ["sine", "pass"]]
    assert "backward at train.py:16" in output
