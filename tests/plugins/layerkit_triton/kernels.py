"""Layers in Triton, for ``layerkit check``. It chooses the interpreter before it imports them."""

import torch
import triton
import triton.language as tl
from triton.language.extra import libdevice
from triton.language.extra.libdevice import tanh

import layerkit as lk

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


@triton.jit
def norm_forward(x_ptr, gain_ptr, y_ptr, n, eps, block: tl.constexpr):
    columns = tl.arange(0, block)
    inside, row = columns < n, tl.program_id(0) * n + columns
    x = tl.load(x_ptr + row, inside, 0.0)
    centred = tl.where(inside, x - tl.sum(x) / n, 0.0)
    scale = 1 / tl.sqrt(tl.sum(centred * centred) / n + eps)
    tl.store(y_ptr + row, centred * scale * tl.load(gain_ptr + columns, inside), inside)


@triton.jit
def norm_backward(x_ptr, gain_ptr, gy_ptr, gx_ptr, g_gain_ptr, n, eps, block: tl.constexpr):
    columns = tl.arange(0, block)
    inside, row = columns < n, tl.program_id(0) * n + columns
    x, gy = tl.load(x_ptr + row, inside, 0.0), tl.load(gy_ptr + row, inside, 0.0)
    centred = tl.where(inside, x - tl.sum(x) / n, 0.0)
    scale = 1 / tl.sqrt(tl.sum(centred * centred) / n + eps)
    normed, g = centred * scale, gy * tl.load(gain_ptr + columns, inside, 0.0)
    tl.store(gx_ptr + row, scale * (g - tl.sum(g) / n - normed * tl.sum(g * normed) / n), inside)
    tl.store(g_gain_ptr + row, gy * normed, inside)


class LayerNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, gain):
        if x.ndim != 2 or gain.shape != x.shape[1:]:
            raise ValueError("it takes x of shape (rows, n), and gain of shape (n,)")
        x, gain = x.contiguous(), gain.contiguous()
        ctx.save_for_backward(x, gain)
        y, (rows, n) = torch.empty_like(x), x.shape
        norm_forward[rows,](x, gain, y, n, 1e-5, triton.next_power_of_2(n))
        return y

    @staticmethod
    def backward(ctx, gy):
        x, gain = ctx.saved_tensors
        gx, g_gain, (rows, n) = torch.empty_like(x), torch.empty_like(x), x.shape
        block = triton.next_power_of_2(n)
        norm_backward[rows,](x, gain, gy.contiguous(), gx, g_gain, n, 1e-5, block)
        return gx, g_gain.sum(0)

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls, torch.randn(3, 8, device=DEVICE), torch.randn(8, device=DEVICE))


@triton.jit
def double(x_ptr, y_ptr, n, block: tl.constexpr):
    offsets = tl.arange(0, block)
    tl.store(y_ptr + offsets, 2 * tl.load(x_ptr + offsets, offsets < n), offsets < n)


@triton.jit
def unmasked_load(x_ptr, y_ptr, n, block: tl.constexpr):
    offsets = tl.arange(0, block)
    tl.store(y_ptr + offsets, 2 * tl.load(x_ptr + offsets), offsets < n)


@triton.jit
def unmasked_store(x_ptr, y_ptr, n, block: tl.constexpr):
    offsets = tl.arange(0, block)
    tl.store(y_ptr + offsets, 2 * tl.load(x_ptr + offsets, offsets < n))


@triton.jit
def with_libdevice(x_ptr, y_ptr, n, block: tl.constexpr):
    offsets = tl.arange(0, block)
    x = tl.load(x_ptr + offsets, offsets < n, 0.0)
    tl.store(y_ptr + offsets, 2 * libdevice.atanh(tanh(x)), offsets < n)


@triton.jit
def with_bessel(x_ptr, y_ptr, n, block: tl.constexpr):
    offsets = tl.arange(0, block)
    tl.store(y_ptr + offsets, libdevice.j0(tl.load(x_ptr + offsets, offsets < n)), offsets < n)


def launch(kernel, x, y=None):
    x = x.contiguous()
    y = torch.empty_like(x) if y is None else y
    kernel[1,](x, y, x.numel(), triton.next_power_of_2(x.numel()))
    return y


class Double(torch.autograd.Function):
    """y = 2 x, on a vector whose length is a power of two."""

    dtype = torch.float32
    forward = staticmethod(lambda ctx, x: launch(double, x))
    backward = staticmethod(lambda ctx, gy: launch(double, gy))

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls, torch.randn(8, dtype=cls.dtype, device=DEVICE))


class LoadsTooMuch(Double):
    forward = staticmethod(lambda ctx, x: launch(unmasked_load, x))


class StoresTooMuch(Double):
    backward = staticmethod(lambda ctx, gy: launch(unmasked_store, gy))


class WithLibdevice(Double):
    forward = staticmethod(lambda ctx, x: launch(with_libdevice, x))


class WithBessel(Double):
    forward = staticmethod(lambda ctx, x: launch(with_bessel, x))


class InBfloat16(Double):
    dtype = torch.bfloat16


class ReusesUpstream(Double):
    backward = staticmethod(lambda ctx, gy: launch(double, gy, gy))


class Wrong(Double):
    backward = staticmethod(lambda ctx, gy: launch(double, launch(double, gy), gy))
