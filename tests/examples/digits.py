"""A small data set in MNIST's format, which a network can learn in a few steps."""

import gzip
import struct

import numpy as np


def idx(array):
    return struct.pack(f">{1 + array.ndim}I", 0x800 + array.ndim, *array.shape) + array.tobytes()


def write_digits(folder, training=230, validation=50):
    """Write noisy copies of ten random patterns; the training files are gzipped."""
    rng = np.random.default_rng(0)
    patterns = (rng.random((10, 7, 7)) < 0.3).repeat(4, axis=1).repeat(4, axis=2) * 200
    folder.mkdir(exist_ok=True)
    for part, count in [("train", training), ("t10k", validation)]:
        labels = rng.integers(10, size=count, dtype=np.uint8)
        images = (patterns[labels] + rng.integers(50, size=(count, 28, 28))).astype(np.uint8)
        for name, array in [("images-idx3", images), ("labels-idx1", labels)]:
            if part == "train":
                (folder / f"{part}-{name}-ubyte.gz").write_bytes(gzip.compress(idx(array), 1))
            else:
                (folder / f"{part}-{name}-ubyte").write_bytes(idx(array))
    return folder
