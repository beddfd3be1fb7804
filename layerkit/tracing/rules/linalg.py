"""Rules for ``np.linalg``, on real matrices or stacks of them."""

from typing import Any

from ..tracer import value_of
from .common import always, define, np, transposed, unbroadcast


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


def _log_determinant(g: Any, y: Any, a: Any) -> Any:
    return None if g[1] is None else g[1][..., None, None] * transposed(np.linalg.inv(_real(a)))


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


def _diagonal(values: Any) -> Any:
    return values[..., None] * np.eye(values.shape[-1], dtype=values.dtype)


def _eigh(g: Any, y: Any, a: Any, UPLO: Any = "L") -> Any:  # noqa: N803
    """For A = V Λ Vᵀ it is V (diag(gλ) + (Vᵀ gV) / (λⱼ − λᵢ)) Vᵀ."""
    values, vectors = y[0], _real(y[1])
    inner = _diagonal(np.zeros_like(values) if g[0] is None else g[0])
    if g[1] is not None:
        inner = inner + _over_gaps(values) * (transposed(vectors) @ g[1])
    return _onto_triangle(vectors @ inner @ transposed(vectors), UPLO)


def _svd(g: Any, y: Any, a: Any, full_matrices: Any = True, compute_uv: Any = True) -> Any:
    """For A = U S Vᵀ: rotations within U and V, and the parts of gU and gV outside their spans."""
    if not compute_uv:
        g, y = [None, g, None], np.linalg.svd(a, full_matrices=False)
    elif full_matrices and not always(a.shape[-1] == a.shape[-2]):
        if g[0] is not None or g[2] is not None:
            raise NotImplementedError("without full_matrices=False")
        y = np.linalg.svd(a, full_matrices=False)
    u, s, vt = _real(y[0]), y[1], y[2]
    total = (u * (np.zeros_like(s) if g[1] is None else g[1])[..., None, :]) @ vt
    if g[0] is not None:
        total = total + _svd_through_left(g[0], u, s) @ vt
    if g[2] is not None:
        total = total + u @ transposed(_svd_through_left(transposed(g[2]), transposed(vt), s))
    return total


def _svd_through_left(g: Any, u: Any, s: Any) -> Any:
    inner = transposed(u) @ g
    within = _over_gaps(s**2) * (inner - transposed(inner)) * s[..., None, :]
    return u @ within + (g - u @ inner) / s[..., None, :]


def _qr(g: Any, y: Any, a: Any) -> Any:
    """For A = Q R it is (gQ + Q sym(R gRᵀ − gQᵀ Q)) R⁻ᵀ, where sym mirrors the lower triangle."""
    if not always(a.shape[-2] >= a.shape[-1]):
        raise NotImplementedError("of a matrix with more columns than rows")
    q, r = _real(y[0]), y[1]
    gq, gr = (np.zeros_like(y[i]) if part is None else part for i, part in enumerate(g))
    inner = r @ transposed(gr) - transposed(gq) @ q
    mirrored = np.tril(inner) + transposed(np.tril(inner, -1))
    return (gq + q @ mirrored) @ transposed(np.linalg.inv(r))


def _determinant(g: Any, y: Any, a: Any) -> Any:
    return (g * y)[..., None, None] * transposed(np.linalg.inv(a))


define("linalg.solve", _solve_left, _solve_right)
define("linalg.inv", lambda g, y, a: -transposed(y) @ g @ transposed(y))
define("linalg.pinv", _pinv)
define("linalg.det", _determinant)
define("linalg.slogdet", _log_determinant)
define("linalg.cholesky", _cholesky)
define("linalg.eigh", _eigh)
define("linalg.eigvalsh", lambda g, y, a: _eigh([g, None], np.linalg.eigh(a), a))
define("linalg.svd", _svd)
define("linalg.svdvals", lambda g, y, a: _svd(g, y, a, compute_uv=False))
define("linalg.qr", _qr)
