"""Reads MNIST's four IDX files, and downloads them if need be.

The data set is by Yann LeCun, Corinna Cortes and Christopher Burges (CC BY-SA 3.0).
"""

import gzip
import hashlib
import http.client
import math
import os
import struct
import sys
import tempfile
import zlib
from pathlib import Path

import numpy as np

MIRRORS = (
    "https://ossci-datasets.s3.amazonaws.com/mnist/",
    "https://storage.googleapis.com/cvdf-datasets/mnist/",
)
# Of the unpacked files, so that it does not matter how a mirror compressed them.
SHA256 = {
    "train-images-idx3-ubyte": "ba891046e6505d7aadcbbe25680a0738ad16aec93bde7f9b65e87a2fc25776db",
    "train-labels-idx1-ubyte": "65a50cbbf4e906d70832878ad85ccda5333a97f0f4c3dd2ef09a8a9eef7101c5",
    "t10k-images-idx3-ubyte": "0fa7898d509279e482958e8ce81c8e77db3f2f8254e26661ceb7762c4d494ce7",
    "t10k-labels-idx1-ubyte": "ff7bcfd416de33731a308c3f266cc351222c34898ecbeaf847f06e48f7ec33f2",
}
MAX_BYTES = 2**30  # of one unpacked file; MNIST's largest has 47 MB
CHUNK = 2**20


class DataError(Exception):
    """The data cannot be found, fetched or read."""


def load(folder, part):
    """Return the images and labels of "train" or "t10k". Images stay bytes, to save memory."""
    images = read_idx(find(folder, f"{part}-images-idx3-ubyte"), item_shape=(28, 28))
    labels = read_idx(find(folder, f"{part}-labels-idx1-ubyte"), item_shape=())
    if len(images) != len(labels):
        raise DataError(f"{folder} has {len(images)} {part} images, but {len(labels)} labels.")
    if labels.max() > 9:
        raise DataError(f"The {part} labels in {folder} hold {labels.max()}, which is no digit.")
    return images, labels


def find(folder, name):
    # Some unpackers turn "-idx" into ".idx".
    for spelling in (name, name.replace("-idx", ".idx")):
        for path in (folder / spelling, folder / f"{spelling}.gz"):
            if path.is_file():
                return path
    raise DataError(f"{folder} has no {name} or {name}.gz. Leave out --data to download them.")


def read_idx(path, item_shape):
    """Read an array of bytes, gzipped or not, without a second copy in memory."""
    with path.open("rb") as file:
        gzipped = file.read(2) == b"\x1f\x8b"
    try:
        with (gzip.open if gzipped else open)(path, "rb") as file:
            ndim = 1 + len(item_shape)
            magic, *shape = struct.unpack(f">{1 + ndim}I", file.read(4 + 4 * ndim))
            if magic != 0x800 + ndim or tuple(shape[1:]) != item_shape or not shape[0]:
                what = "28×28 images" if item_shape else "labels"
                raise DataError(f"{path} is not an IDX file of {what}.")
            if math.prod(shape) > MAX_BYTES:
                raise DataError(f"{path} claims {shape[0]} items, more than the limit of 1 GiB.")
            data = np.empty(math.prod(shape), np.uint8)
            filled = sum(file.readinto(data[i : i + CHUNK]) for i in range(0, data.size, CHUNK))
            if filled < data.size or file.read(1):
                raise DataError(f"{path} does not hold the {shape[0]} items that it claims.")
    except (EOFError, gzip.BadGzipFile, struct.error, zlib.error) as error:
        raise DataError(f"{path} is cut short or damaged. Fetch it again.") from error
    return data.reshape(shape)


def cache_folder():
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "layerkit" / "mnist"


def download(folder, mirrors=MIRRORS, checksums=SHA256):
    """Fetch each file that ``folder`` lacks, or holds with a wrong checksum."""
    folder.mkdir(parents=True, exist_ok=True)
    for name, checksum in checksums.items():
        if (folder / name).is_file() and sha256(folder / name) == checksum:
            continue
        problems = []
        for url in (f"{mirror}{name}.gz" for mirror in mirrors):
            print(f"Downloading {url}", file=sys.stderr)
            try:
                fetch(url, folder / name, checksum)
                break
            except (DataError, EOFError, OSError, http.client.HTTPException, zlib.error) as error:
                problems.append(f"  {url}: {error}")
        else:
            advice = "Fetch the four files another way, and pass their folder as --data."
            raise DataError("\n".join([f"Cannot download {name}:", *problems, advice]))
    return folder


def fetch(url, path, checksum):
    """Unpack ``url`` into ``path``, which appears only once it is whole and right."""
    from urllib.request import urlopen

    with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
        partial = Path(scratch, path.name)
        with urlopen(url, timeout=30) as reply, gzip.open(reply) as data, partial.open("wb") as out:
            while chunk := data.read(CHUNK):
                if out.tell() + len(chunk) > MAX_BYTES:
                    raise DataError("it unpacks to more than the limit of 1 GiB")
                out.write(chunk)
        if sha256(partial) != checksum:
            raise DataError("its checksum is wrong")
        partial.replace(path)


def sha256(path):
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
