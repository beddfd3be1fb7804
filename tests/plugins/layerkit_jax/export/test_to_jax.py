"""Functions under JAX's transforms, against the same maths in JAX."""

import numpy as np
import pytest

import layerkit as lk
import layerkit_jax
from layerkit import functions as F
from tests.plugins.gate import Gate

jax = pytest.importorskip("jax")
from jax import grad, jacrev, jit, vmap  # noqa: E402
from jax import numpy as jnp  # noqa: E402

to_jax = layerkit_jax.to_jax
X, W = np.linspace(-1, 2, 12, dtype="f4").reshape(3, 4), np.array([0.5, -1, 2, 1], "f4")
ONES = np.ones((2, 64), "f4")


def gate(x, w):
    return jnp.tanh(x) * w, x * x, jnp.argmax(x)


def loss_of(layer):
    def loss(x, w):
        a, b, largest = layer(x, w)
        return (a * a + a * b).sum() * (1 + largest)

    return loss


def assert_close(found, expected):
    assert jax.tree.structure(found) == jax.tree.structure(expected)
    for a, b in zip(*map(jax.tree.leaves, (found, expected)), strict=True):
        np.testing.assert_allclose(a, b, 1e-4, 1e-5, strict=True)


def scanned(f, x, w):
    return jax.lax.scan(lambda total, row: (total + f(row, w), None), 0.0, x)[0]


ROWS = (0, None)
USES = {
    "plain": lambda f: f(X[0], W),
    "jit": lambda f: jit(f)(X[0], W),
    "jit-constants": lambda f: jit(lambda: f(X[0], W))(),
    "grad": lambda f: grad(f, (0, 1))(X[0], W),
    "vmap": lambda f: vmap(f, (1, None))(X.T, W),
    "grad-jit": lambda f: grad(jit(f), 1)(X[0], W),
    "vmap-grad": lambda f: jit(vmap(grad(f, (0, 1)), ROWS))(X, W),
    "grad-vmap": lambda f: jit(grad(lambda w: vmap(f, ROWS)(X, w).sum()))(W),
    "vmap-vmap": lambda f: jit(vmap(vmap(f, ROWS), (None, 0)))(X, X),
    "jacrev-grad": lambda f: jit(jacrev(grad(f), 1))(X[0], W),
    "third": lambda f: jit(grad(grad(grad(lambda s: f(s * X[0], W)))))(0.5),
    "scan": lambda f: jit(grad(lambda w: scanned(f, X, w)))(W),
    "checkpoint": lambda f: jit(grad(jax.checkpoint(f)))(X[0], W),
}


@pytest.mark.parametrize("use", USES.values(), ids=USES)
def test_agrees_with_jax(use):
    assert_close(use(loss_of(to_jax(Gate))), use(loss_of(gate)))


@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float32", "float64"])
def test_the_dtype_stays(dtype):
    with jax.enable_x64(dtype == "float64"):
        x = jnp.asarray(W, dtype)
        y, slope = jit(vmap(jax.value_and_grad(to_jax(F.tanh))))(x)
    assert y.dtype.name == slope.dtype.name == dtype
    tolerance = 4 * float(jnp.finfo(dtype).eps)
    np.testing.assert_allclose(np.asarray(slope, "f8"), np.cosh(W, dtype="f8") ** -2, 0, tolerance)


def test_settings_and_pytrees_pass_through():
    layer = to_jax(lambda pair, axis: {"y": F.concatenate(pair, axis), "name": "joined"})
    assert_close(jit(lambda x: layer([x, X], axis=1)["y"])(X), np.hstack([X, X]))
    assert_close(jit(lambda x: layer([x, X], axis=0)["y"])(X), np.vstack([X, X]))
    assert layer([X], 0)["name"] == "joined"


def test_a_python_number_in_the_result_follows_the_inputs():
    layer = jit(to_jax(lambda x: (x.sum().item(), int((x.data > 0).sum()), bool(x.data[0] > 0))))
    assert [y.item() for y in layer(W)] == [2.5, 3, True]
    assert [y.item() for y in layer(-W)] == [-2.5, 1, False]


def test_a_constant_is_asked_for_no_gradient():
    seen = []

    class Watched(Gate):
        def backward(self, inputs, grad_outputs):
            seen.append(self.needs_grad)
            return super().backward(inputs, grad_outputs)

    jit(grad(loss_of(to_jax(Watched)), 1))(X[0], W).block_until_ready()
    assert seen == [(False, True)]


def test_an_input_that_the_layer_keeps_stays_valid():
    kept = []
    step = jit(lambda x: to_jax(lambda v: kept.append(v.data) or v)(x + 1) * 2)
    for x in (W, -W):
        step(x).block_until_ready()
    assert_close(kept[-2:], [W + 1, 1 - W])


def test_a_layer_that_needs_special_values_can_be_traced():
    cholesky = to_jax(lambda a: np.linalg.cholesky(a.data))
    assert_close(jit(cholesky)(4 * np.eye(3, dtype="f4")), 2 * np.eye(3, dtype="f4"))


def test_a_plain_call_stands_in_for_the_trial():
    def picky(x):
        assert x.data.sum() == 2.5
        return x

    layer = to_jax(picky)
    with pytest.raises(AssertionError, match="call it once outside jit"):
        jit(layer)(W)
    assert_close(layer(W), jit(layer)(W))


def mask_and_gradient(x, **options):
    y, pullback = jax.vjp(lambda x: to_jax(F.dropout)(x, **options), x)
    return y, *pullback(jnp.ones_like(y))


def test_without_a_key_each_run_and_sample_draws_anew_and_backward_has_the_mask():
    step = jit(vmap(mask_and_gradient))
    (first, gradient), (second, _) = step(ONES), step(ONES)
    assert_close(gradient, first)
    assert len(np.unique([*first, *second], axis=0)) == 4


def test_without_a_key_layerkits_seed_holds():
    step, masks = jit(to_jax(F.dropout)), []
    for _ in range(2):
        lk.seed(3)
        masks.append(step(ONES).block_until_ready())
    assert_close(*masks)


@pytest.mark.parametrize("make", [jax.random.key, jax.random.PRNGKey])
def test_a_key_decides_the_mask(make):
    step = jit(lambda key: mask_and_gradient(ONES, key=key))
    y, gradient = step(make(0))
    assert_close([gradient, to_jax(F.dropout)(ONES, key=make(0))], [y, y])
    assert (step(make(1))[0] != y).any()


def test_an_attention_key_is_no_random_key():
    attention = to_jax(F.scaled_dot_product_attention)
    assert_close(attention(X, key=X, value=X), F.scaled_dot_product_attention(X, X, X).data)


def test_a_layer_that_cannot_repeat_itself_is_refused():
    rng = np.random.default_rng(0)
    noisy = to_jax(lambda x: (x * rng.standard_normal(4)).sum())
    with pytest.raises(lk.errors.GraphError, match=r"Draw random numbers from self\.rng"):
        grad(noisy)(W)


def test_a_shape_that_depends_on_values_is_refused_under_jit():
    with pytest.raises(Exception, match="JAX needs fixed shapes"):
        jit(to_jax(lambda x: x[x > 0]))(W).block_until_ready()


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda: to_jax(lk.links.Linear), "a Link instance"),
        (lambda: to_jax(lk.links.Linear(1, 1).forward), "Pass the link"),
        (lambda: to_jax(F.tanh)(lk.Variable(W)), "would lose its gradient"),
        (lambda: to_jax(F.tanh)(W * 1j), "real numbers"),
        (lambda: to_jax(F.batch_norm)(X, W, W, training=True), "in a link's buffers"),
    ],
)
def test_a_wrong_use_names_the_fix(use, message):
    with pytest.raises((TypeError, ValueError, lk.LayerkitError), match=message):
        use()
