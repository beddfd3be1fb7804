"""How a training step grows with its size, and what becomes of it over a long run."""

import itertools
import resource
import statistics
import time

import numpy as np

import layerkit as lk
from layerkit import functions as F
from layerkit import links as L
from tests.benchmarks.programs import MAXRSS_UNIT
from tests.benchmarks.training import stepper
from tests.benchmarks.worker import peak_bytes


class Wide(lk.Link):
    """Many small links side by side, so that the bookkeeping is most of the work."""

    def __init__(self, count, width):
        super().__init__()
        self.branches = [L.Linear(width, width) for _ in range(count)]

    def forward(self, x):
        return sum(branch(x) for branch in self.branches) / len(self.branches)


def deep(depth, width):
    return lk.Sequential(*(f for _ in range(depth) for f in (L.Linear(width, width), F.tanh)))


def training(model, batch, width, **settings):
    rng = np.random.default_rng(0)
    batches = [(rng.standard_normal((batch, width), np.float32), rng.integers(width, size=batch))]
    optimizer = lk.optimizers.Adam(model.parameters(), **settings)
    return stepper(model, F.cross_entropy, optimizer, itertools.cycle(batches))


def step(what, size):
    lk.seed(0)
    if what == "links":
        return training(Wide(size, 8), 4, 8)
    depth, batch = (size, 100) if what == "depth" else (3, size)
    return training(deep(depth, 128), batch, 128)


def memory(what, size):
    step(what, 1)()  # what is loaded on first use does not count
    return peak_bytes(lambda: step(what, size)())


def resident_after(steps):
    train = training(deep(2, 16), 8, 16)
    for _ in range(steps):
        train()
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * MAXRSS_UNIT


def step_with_dead_units(age):
    """Time the steps that follow ``age`` steps without a gradient for half of the units.

    With both betas at 0.9, both of Adam's moments fall below the smallest normal float32 within
    a thousand steps; at 0.999 the second takes many epochs to get there.
    """
    lk.seed(0)
    model = lk.Sequential(L.Linear(256, 256), F.relu, L.Linear(256, 256))
    train = training(model, 16, 256, lr=1e-5, betas=(0.9, 0.9))
    train()
    model[0].bias.assign(np.resize([0, -100], 256))
    seconds = []
    for _ in range(age + 200):
        start = time.perf_counter()
        train()
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds[age:])
