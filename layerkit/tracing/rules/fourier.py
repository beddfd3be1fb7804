"""Rules for ``np.fft``. The transform's matrix is symmetric, so each applies it to g."""

from typing import Any

from ..tracer import chosen
from .common import Rule, define, is_traced, np

_OPPOSITE = {None: "forward", "backward": "forward", "forward": "backward", "ortho": "ortho"}


def _resized(g: Any, length: Any, axis: Any) -> Any:
    """Cut an axis to a length, or pad it with zeros, as ``n=`` does."""
    last = np.moveaxis(g, axis, -1)
    zeros = np.zeros(last.shape[:-1] + (length,), last.dtype)
    return np.moveaxis(np.concatenate([last, zeros], -1)[..., :length], -1, axis)


def _complex(name: str) -> Rule:
    def rule(g: Any, y: Any, a: Any, n: Any = None, axis: Any = -1, norm: Any = None) -> Any:
        back = getattr(np.fft, name)(g, axis=axis, **_named(norm))
        return back if n is None else _resized(back, a.shape[axis], axis)

    return rule


def _named(norm: Any) -> dict[str, Any]:
    return {} if norm is None else {"norm": norm}


def _rfft(g: Any, y: Any, a: Any, n: Any = None, axis: Any = -1, norm: Any = None) -> Any:
    """It is the first half of the whole transform."""
    back = np.fft.fft(g, a.shape[axis] if n is None else n, axis, **_named(norm)).real
    return back if n is None else _resized(back, a.shape[axis], axis)


def _irfft(g: Any, y: Any, a: Any, n: Any = None, axis: Any = -1, norm: Any = None) -> Any:
    """Each frequency stands for its mirror image too, except 0 and half the length."""
    length = g.shape[axis]
    half = np.fft.rfft(g, axis=axis, norm=_OPPOSITE[chosen(norm)])
    is_mirrored = 2 * np.arange(half.shape[axis]) % length != 0
    last = np.conj(np.moveaxis(half, axis, -1))
    back = np.moveaxis(np.where(is_mirrored, 2 * last, last), -1, axis)
    return back if n is None else _resized(back, a.shape[axis], axis)


def _several(name: str, default: Any) -> Rule:
    """A transform over several axes is a complex one along each, and a real one along the last."""

    def rule(g: Any, y: Any, a: Any, s: Any = None, axes: Any = default, norm: Any = None) -> Any:
        if name in ("fft", "ifft") and s is None:
            return getattr(np.fft, f"{name}n")(g, axes=axes, **_named(norm))
        if axes is None or is_traced(axes):
            raise NotImplementedError("without literal axes=")
        lengths = [None if s is None else s[i] for i in range(len(axes))]
        whole = _complex(name.replace("r", ""))
        steps = [(whole, n, axis) for n, axis in zip(lengths, axes, strict=True)]
        steps[-1] = ({"rfft": _rfft, "irfft": _irfft}.get(name, whole), *steps[-1][1:])
        for step, n, axis in reversed(steps) if name == "irfft" else steps:
            g = step(g, y, a, n, axis, norm)
        return g

    return rule


define("fft.fft", _complex("fft"))
define("fft.ifft", _complex("ifft"))
define("fft.rfft", _rfft)
define("fft.irfft", _irfft)
for _name in ("fft", "ifft", "rfft", "irfft"):
    define(f"fft.{_name}2", _several(_name, (-2, -1)))
    define(f"fft.{_name}n", _several(_name, None))
define("fft.fftshift", lambda g, y, x, axes=None: np.fft.ifftshift(g, axes))
define("fft.ifftshift", lambda g, y, x, axes=None: np.fft.fftshift(g, axes))
