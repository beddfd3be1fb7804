"""Recurrences and long convolutions in PyTorch."""

import torch
from torch import nn
from torch.nn import functional as F

from .common import rewrite, seeded, tensors, up


def need_steps(length):
    if length < 1:
        raise ValueError("expected at least one step")


def plain_selective_scan(x, delta, log_rate):
    step, state, states = F.softplus(delta), 0, []
    for t in range(x.shape[1]):
        state = torch.exp(-step[:, t] * log_rate.exp()) * state + step[:, t] * x[:, t]
        states.append(state)
    return torch.stack(states, 1)


def selective_scan(x, delta, log_rate):
    need_steps(x.shape[1])
    step = F.softplus(up(delta))
    decay, state, reach = torch.exp(-step * up(log_rate).exp()), step * x, 1
    while reach < x.shape[1]:
        state = state + decay * F.pad(state[:, :-reach], (0, 0, reach, 0))
        decay = decay * F.pad(decay[:, :-reach], (0, 0, reach, 0), value=1)
        reach *= 2
    return state.to(x.dtype)


def divided_selective_scan(x, delta, log_rate):
    """The scan is a cumulative sum divided by the decay to the end, which underflows."""
    step = F.softplus(up(delta))
    logs = F.pad((-step * up(log_rate).exp())[:, 1:], (0, 0, 0, 1))
    remaining = logs.flip(1).cumsum(1).flip(1).exp()
    return ((step * x * remaining).cumsum(1) / (remaining + 1e-12)).to(x.dtype)


def scan_example(length):
    return lambda: (torch.randn(2, length, 4), torch.randn(2, length, 4) - 2, torch.rand(4))


class PlainGRU(nn.Module):
    def __init__(self):
        super().__init__()
        self.cell = nn.GRUCell(5, 6)
        seeded(self)

    def forward(self, x):
        state, states = None, []
        for row in x.unbind(1):
            state = self.cell(row, state)
            states.append(state)
        return torch.stack(states, 1)


class FusedGRU(PlainGRU):
    def biases(self):
        return self.cell.bias_ih, self.cell.bias_hh

    def forward(self, x):
        need_steps(x.shape[1])
        outer, inner = self.biases()
        projected = F.linear(x, self.cell.weight_ih, outer)
        state, states = projected.new_zeros(len(x), 6), []
        for row in projected.unbind(1):
            recurrent = F.linear(state, self.cell.weight_hh, inner)
            reset, update = (row[:, :12] + recurrent[:, :12]).sigmoid().chunk(2, 1)
            candidate = torch.addcmul(row[:, 12:], reset, recurrent[:, 12:]).tanh()
            state = (1 - update) * candidate + update * state
            states.append(state)
        return torch.stack(states, 1)


class OneBiasGRU(FusedGRU):
    """The two biases are summed, which takes the candidate's out from under the reset gate."""

    def biases(self):
        return self.cell.bias_ih + self.cell.bias_hh, None


def plain_long_conv(x, kernel):
    padded = F.pad(x, (kernel.shape[-1] - 1, 0))
    return F.conv1d(padded, kernel.flip(-1)[:, None], groups=len(kernel))


def spectral_conv(x, kernel, span):
    need_steps(x.shape[-1])
    if x.numel() == 0:
        return x * kernel[:, :1]
    size = 1 << (span - 1).bit_length()
    spectrum = torch.fft.rfft(up(x), size) * torch.fft.rfft(up(kernel), size)
    return torch.fft.irfft(spectrum, size)[..., : x.shape[-1]].to(x.dtype)


def long_conv(x, kernel):
    return spectral_conv(x, kernel, x.shape[-1] + kernel.shape[-1] - 1)


def circular_long_conv(x, kernel):
    """The transform's size is the power of two that holds the signal alone, so the end wraps."""
    return spectral_conv(x, kernel, max(x.shape[-1], kernel.shape[-1]))


PAIRS = [
    rewrite(
        "selective scan",
        scan_example(16),
        selective_scan,
        divided_selective_scan,
        plain_selective_scan,
        witness=scan_example(256),
    ),
    rewrite("fused GRU", tensors((3, 7, 5)), FusedGRU, OneBiasGRU, PlainGRU),
    rewrite(
        "FFT convolution",
        tensors((2, 3, 200), (3, 32)),
        long_conv,
        circular_long_conv,
        plain_long_conv,
        witness=tensors((2, 3, 256), (3, 32)),
    ),
]
