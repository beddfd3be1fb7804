"""Matrix factorisations and iterations."""

import numpy as np

from tests.gradient_cases.common import (
    altered,
    layer,
    mistake,
    normal,
)

from .variants import given, inside, moved, slip


def symmetric(a):
    return (a + a.T) / 2


def definite(rng):
    a = rng.standard_normal((4, 4))
    return (a @ a.T + np.eye(4),)


def with_spectrum(values):
    def change(a):
        vectors = np.linalg.eigh(a)[1]
        return (symmetric(vectors * values @ vectors.T),)

    return change


def cholesky_grad(a, g, diagonal=0.5, finish=symmetric):
    low = np.linalg.cholesky(symmetric(a))
    inverse = np.linalg.inv(low)
    p = np.tril(low.T @ g) * np.where(np.eye(len(a)), diagonal, 1).astype(a.dtype)
    return finish(inverse.T @ p @ inverse)


def root_forward(a):
    w, v = np.linalg.eigh(symmetric(a))
    return v * np.sqrt(w) @ v.T


def root_grad(a, g, values_only=False):
    w, v = np.linalg.eigh(symmetric(a))
    inner = v.T @ symmetric(g) @ v / np.add.outer(np.sqrt(w), np.sqrt(w))
    return v @ (np.diag(np.diag(inner)) if values_only else inner) @ v.T


def qr_forward(a):
    q, r = np.linalg.qr(a)
    signs = np.sign(np.diag(r))
    return q * signs, r * signs[:, None]


def qr_grad(a, gq, gr, square=False):
    q, r = qr_forward(a)
    m = r @ gr.T - gq.T @ q
    b = gq + q @ (np.tril(m) + np.tril(m, -1).T)
    return (q @ q.T @ b if square else b) @ np.linalg.inv(r).T


def solve_grad(a, b, g, transpose=np.transpose):
    d = np.linalg.solve(transpose(a), g)
    return -d @ np.linalg.solve(a, b).T, d


def nuclear_grad(a, g):
    u, _, vt = np.linalg.svd(a, full_matrices=False)
    return g * u @ vt


def top_eigenvalue_grad(a, g, count=1):
    v = np.linalg.eigh(symmetric(a))[1][:, -count:]
    return g * v @ v.T


cholesky = layer(
    "cholesky", "plain", definite, lambda a: np.linalg.cholesky(symmetric(a)), cholesky_grad
)
cholesky_ill = moved(cholesky, "ill_conditioned", with_spectrum([1e-8, 1e-3, 1, 10]))
root = layer("matrix_root", "plain", definite, root_forward, root_grad)
root_tied = moved(root, "repeated_eigenvalues", with_spectrum([1, 1, 2, 2]))
qr = layer("qr", "several-outputs", normal((5, 3)), qr_forward, qr_grad)
logdet = layer(
    "logdet",
    "plain",
    normal((4, 4)),
    lambda a: np.linalg.slogdet(a)[1],
    lambda a, g: g * np.linalg.inv(a).T,
)
logdet_tiny = moved(logdet, "tiny", lambda a: (1e-100 * a,))
solve = layer("solve", "plain", normal((4, 4), (4, 2)), np.linalg.solve, solve_grad)
nuclear = layer(
    "nuclear_norm", "plain", normal((4, 3)), lambda a: np.linalg.norm(a, "nuc"), nuclear_grad
)
nuclear_low = moved(nuclear, "rank_one", lambda a: (np.outer(a[:, 0], a[0]),))
top = layer(
    "top_eigenvalue",
    "tie",
    lambda rng: (np.diag([1.0, 2, 3, 3]),),
    lambda a: np.linalg.eigvalsh(symmetric(a))[-1],
    top_eigenvalue_grad,
)

RIGHT = [
    cholesky,
    cholesky_ill,
    given(cholesky, np.float32),
    root,
    root_tied,
    inside(root_tied, np.float32),
    qr,
    given(qr, np.float32),
    logdet,
    logdet_tiny,
    solve,
    nuclear,
    nuclear_low,
    top,
]

WRONG = [
    slip(cholesky, "whole_diagonal", (0,), cholesky_grad, diagonal=1),
    slip(cholesky_ill, "whole_diagonal", (0,), cholesky_grad, diagonal=1),
    slip(given(cholesky, np.float32), "unsymmetrised", (0,), cholesky_grad, finish=np.asarray),
    slip(root, "fixed_vectors", (0,), root_grad, values_only=True),
    slip(inside(root_tied, np.float32), "fixed_vectors", (0,), root_grad, values_only=True),
    slip(qr, "square_formula", (0,), qr_grad, square=True),
    mistake(qr, "drops_r", "slip", (0,), lambda a, gq, gr: qr_grad(a, gq, 0 * gr)),
    altered(logdet_tiny, "untransposed", "transposed", (0,), np.transpose),
    slip(solve, "untransposed", (0, 1), solve_grad, transpose=np.asarray),
    altered(solve, "matrix_sign", "sign", (0,), np.negative),
    altered(nuclear, "halved", "scale", (0,), lambda d: d / 2),
    altered(nuclear_low, "halved", "slip", (0,), lambda d: d / 2),
    slip(top, "both_vectors", (0,), top_eigenvalue_grad, "invalid-subgradient", count=2),
]
