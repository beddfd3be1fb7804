"""Rules for ``np.linalg``, on real matrices or stacks of them."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy

from ..operations import call_of
from ..tracer import record, value_of
from .common import Rule, always, define, np, transposed, unbroadcast

#: From the eigenvalues or the singular values, gives a matrix with one element for each pair.
Pairwise = Callable[[Any], Any]


def _real(a: Any) -> Any:
    if np.iscomplexobj(value_of(a)):
        raise NotImplementedError("of a complex matrix")
    return a


def _solve_right(g: Any, y: Any, a: Any, b: Any) -> Any:
    """For y = A⁻¹ b, the gradient of b is A⁻ᵀ g."""
    if always(b.ndim == 1):
        return unbroadcast(np.linalg.solve(transposed(a), g[..., None])[..., 0], b)
    return unbroadcast(np.linalg.solve(transposed(a), g), b)


def _solve_left(g: Any, y: Any, a: Any, b: Any) -> Any:
    """That of A is −(A⁻ᵀ g) yᵀ."""
    if always(b.ndim == 1):
        g, y = g[..., None], y[..., None]
    return unbroadcast(-np.linalg.solve(transposed(a), g) @ transposed(y), a)


def _pinv(g: Any, y: Any, a: Any) -> Any:
    """For a constant rank: dY = −Y dA Y + Y Yᵀ dAᵀ (I − A Y) + (I − Y A) dAᵀ Yᵀ Y."""
    gt, yt = transposed(g), transposed(y)
    return -yt @ g @ yt + (gt - _real(a) @ y @ gt) @ y @ yt + yt @ y @ (gt - gt @ y @ a)


def _log_determinant(invert: Callable[[Any], Any], g: Any, y: Any, a: Any) -> Any:
    return None if g[1] is None else g[1][..., None, None] * transposed(invert(_real(a)))


def _onto_triangle(g: Any, half: str) -> Any:
    """Fold the gradient of a symmetric matrix onto the one triangle that NumPy reads."""
    if half == "L":
        return np.tril(g) + np.tril(transposed(g), -1)
    return np.triu(g) + np.triu(transposed(g), 1)


def _cholesky(g: Any, y: Any, a: Any) -> Any:
    """For A = L Lᵀ it is L⁻ᵀ Φ(Lᵀ g) L⁻¹, where Φ is tril with half the diagonal."""
    inner, inverse = transposed(y) @ g, np.linalg.inv(_real(y))
    phi = (np.tril(inner) + np.tril(inner, -1)) / 2
    return _onto_triangle(transposed(inverse) @ phi @ inverse, "L")


def _over_gaps(values: Any) -> Any:
    """Return 1 / (λⱼ − λᵢ), and 0 on the diagonal."""
    identity = np.eye(values.shape[-1], dtype=values.dtype)
    return (1 - identity) / (values[..., None, :] - values[..., None] + identity)


def _over_sums(values: Any) -> Any:
    """Return 1 / (sⱼ + sᵢ), and 0 on the diagonal."""
    identity = np.eye(values.shape[-1], dtype=values.dtype)
    return (1 - identity) / (values[..., None, :] + values[..., None] + identity)


def _diagonal(values: Any) -> Any:
    return values[..., None] * np.eye(values.shape[-1], dtype=values.dtype)


def _eigh(over_gaps: Pairwise, g: Any, y: Any, a: Any, UPLO: Any = "L") -> Any:  # noqa: N803
    """For A = V Λ Vᵀ it is V (diag(gλ) + (Vᵀ gV) / (λⱼ − λᵢ)) Vᵀ."""
    values, vectors = y[0], _real(y[1])
    inner = _diagonal(np.zeros_like(values) if g[0] is None else g[0])
    if g[1] is not None:
        inner = inner + over_gaps(values) * (transposed(vectors) @ g[1])
    return _onto_triangle(vectors @ inner @ transposed(vectors), UPLO)


def _svd(
    over_gaps: Pairwise, g: Any, y: Any, a: Any, full_matrices: Any = True, compute_uv: Any = True
) -> Any:
    """For A = U S Vᵀ: rotations within U and V, and the parts of gU and gV outside their spans.

    With J = Uᵀ gU − gUᵀ U, and K likewise for V, the rotations give
    U ((J + K) / (sⱼ − sᵢ) + (J − K) / (sⱼ + sᵢ)) Vᵀ / 2.
    """
    if not compute_uv:
        g, y = [None, g, None], np.linalg.svd(a, full_matrices=False)
    elif full_matrices and not always(a.shape[-1] == a.shape[-2]):
        if g[0] is not None or g[2] is not None:
            raise NotImplementedError("without full_matrices=False")
        y = np.linalg.svd(a, full_matrices=False)
    u, s, vt = _real(y[0]), y[1], y[2]
    if g[0] is None and g[2] is None:
        return (u * g[1][..., None, :]) @ vt
    j = None if g[0] is None else _antisymmetric(transposed(u) @ g[0])
    k = None if g[2] is None else _antisymmetric(vt @ transposed(g[2]))
    both: Any = k if j is None else j if k is None else j + k
    opposed = -both if j is None else j if k is None else j - k
    inner = (over_gaps(s) * both + _over_sums(s) * opposed) / 2
    total = u @ (inner if g[1] is None else inner + _diagonal(g[1])) @ vt
    if g[0] is not None and not always(a.shape[-2] <= a.shape[-1]):
        total = total + (g[0] - u @ (transposed(u) @ g[0])) / s[..., None, :] @ vt
    if g[2] is not None and not always(a.shape[-1] <= a.shape[-2]):
        total = total + u @ ((g[2] - g[2] @ transposed(vt) @ vt) / s[..., None])
    return total


def _antisymmetric(a: Any) -> Any:
    return a - transposed(a)


def _qr(invert: Callable[[Any], Any], g: Any, y: Any, a: Any) -> Any:
    """For A = Q R it is (gQ + Q sym(R gRᵀ − gQᵀ Q)) R⁻ᵀ, where sym mirrors the lower triangle."""
    if not always(a.shape[-2] >= a.shape[-1]):
        raise NotImplementedError("of a matrix with more columns than rows")
    q, r = _real(y[0]), y[1]
    gq, gr = (np.zeros_like(y[i]) if part is None else part for i, part in enumerate(g))
    inner = r @ transposed(gr) - transposed(gq) @ q
    mirrored = np.tril(inner) + transposed(np.tril(inner, -1))
    return (gq + q @ mirrored) @ transposed(invert(r))


def _determinant(g: Any, y: Any, a: Any) -> Any:
    return (g * y)[..., None, None] * transposed(np.linalg.inv(a))


def _exponential(g: Any, y: Any, a: Any) -> Any:
    """It is the upper right block of exp([[Aᵀ, g], [0, Aᵀ]])."""
    import scipy.linalg

    at, n = transposed(_real(a)), a.shape[-1]
    rows = [np.concatenate([at, g], -1), np.concatenate([np.zeros_like(a), at], -1)]
    return record(call_of(scipy.linalg.expm), (np.concatenate(rows, -2),), {})[..., :n, n:]


define("scipy.linalg.expm", _exponential)
define("linalg.solve", _solve_left, _solve_right)
define("linalg.inv", lambda g, y, a: -transposed(y) @ g @ transposed(y))
define("linalg.pinv", _pinv)
#: ``pinv(a, rcond)``. The rule holds only if the singular values that it drops are as good as 0.
PINV_TO_ROUNDING = call_of(numpy.linalg.pinv)._replace(name="pinv_to_rounding")
define(PINV_TO_ROUNDING.name, lambda g, y, a, rcond: _pinv(g, y, a))
define("linalg.det", _determinant)
define("linalg.slogdet", partial(_log_determinant, np.linalg.inv))
define("linalg.cholesky", _cholesky)
define("linalg.eigh", partial(_eigh, _over_gaps))
define("linalg.eigvalsh", lambda g, y, a: _eigh(_over_gaps, [g, None], np.linalg.eigh(a), a))
define("linalg.svd", partial(_svd, _over_gaps))
define("linalg.svdvals", lambda g, y, a: _svd(_over_gaps, g, y, a, compute_uv=False))
define("linalg.qr", partial(_qr, np.linalg.inv))


# Singular matrices, and repeated eigenvalues


def _over_true_gaps(values: Any) -> Any:
    """Return 1 / (λⱼ − λᵢ), and 0 where the two differ only by rounding."""
    gaps = values[..., None, :] - values[..., None]
    rounding = 100 * np.spacing(abs(values).max(axis=-1, initial=0))
    return 1 / np.where(abs(gaps) > rounding[..., None, None], gaps, np.inf)


def _cofactors(g: Any, y: Any, a: Any) -> Any:
    """For A = U S Vᵀ, the slope of det A is det(U Vᵀ) U diag(Πⱼ≠ᵢ sⱼ) Vᵀ."""
    u, s, vt = np.linalg.svd(_real(a))
    others = np.where(np.eye(s.shape[-1], dtype=bool), 1, s[..., None, :]).prod(axis=-1)
    return (g * np.linalg.det(u @ vt))[..., None, None] * ((u * others[..., None, :]) @ vt)


#: Longer rules, which stay finite there. Whether they are right depends on the rest of forward.
DEGENERATE_RULES: dict[str, list[Rule]] = {
    "linalg.det": [_cofactors],
    "linalg.slogdet": [partial(_log_determinant, np.linalg.pinv)],
    "linalg.qr": [partial(_qr, np.linalg.pinv)],
    "linalg.eigh": [partial(_eigh, _over_true_gaps)],
    "linalg.svd": [partial(_svd, _over_true_gaps)],
}
