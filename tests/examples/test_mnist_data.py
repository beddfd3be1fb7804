import gzip
import hashlib
import struct
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import numpy as np
import pytest

from tests.examples.digits import idx, write_digits

IMAGES = np.arange(2 * 28 * 28).astype(np.uint8).reshape(2, 28, 28)
CHECKSUMS = {"images": hashlib.sha256(idx(IMAGES)).hexdigest()}


@pytest.fixture
def data(example):
    return example("mnist_data")


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_reads_bytes_whatever_the_name_says(data, tmp_path, pack):
    (tmp_path / "images.gz").write_bytes(pack(idx(IMAGES)))
    np.testing.assert_array_equal(
        data.read_idx(tmp_path / "images.gz", (28, 28)), IMAGES, strict=True
    )


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "cut short"),
        (idx(IMAGES)[:-1], "does not hold the 2 items"),
        (idx(IMAGES) + b"\0", "does not hold the 2 items"),
        (gzip.compress(idx(IMAGES))[:-20], "cut short"),
        (b"<html>404 Not Found</html>", "not an IDX file"),
        (idx(IMAGES[:, :27]), "not an IDX file of 28×28"),
        (struct.pack(">4I", 0x803, 2**31, 28, 28), "limit"),
    ],
    ids=["empty", "short", "long", "short-gzip", "html", "other-size", "huge"],
)
def test_names_what_is_wrong_with_a_file(data, tmp_path, content, cause):
    (tmp_path / "images").write_bytes(content)
    with pytest.raises(data.DataError, match=cause):
        data.read_idx(tmp_path / "images", (28, 28))


@pytest.mark.parametrize(
    ("labels", "cause"), [([1], "but 1 labels"), ([1, 10], "no digit"), (None, "has no t10k-lab")]
)
def test_labels_must_fit_the_images(data, tmp_path, labels, cause):
    path = write_digits(tmp_path, 2, 2) / "t10k-labels-idx1-ubyte"
    path.unlink()
    if labels:
        path.write_bytes(idx(np.array(labels, np.uint8)))
    with pytest.raises(data.DataError, match=cause):
        data.load(tmp_path, "t10k")


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    """Serve a good, a tampered and a truncated copy; any other folder is missing."""
    good = gzip.compress(idx(IMAGES))
    copies = {"good": good, "tampered": gzip.compress(idx(IMAGES + 1)), "truncated": good[:-20]}
    for name, content in copies.items():
        (tmp_path / name).mkdir()
        (tmp_path / name / "images.gz").write_bytes(content)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield lambda name: f"http://127.0.0.1:{server.server_port}/{name}/"
        server.shutdown()


def test_downloads_once_from_the_first_good_mirror(data, mirror, tmp_path):
    mirrors = [mirror(name) for name in ("missing", "tampered", "truncated", "good")]
    cache = data.download(tmp_path / "cache", mirrors, CHECKSUMS)
    data.download(cache, [mirror("missing")], CHECKSUMS)
    assert [path.read_bytes() for path in cache.iterdir()] == [idx(IMAGES)]


def test_replaces_a_damaged_file_in_the_cache(data, mirror, tmp_path):
    (tmp_path / "images").write_bytes(b"damaged")
    data.download(tmp_path, [mirror("good")], CHECKSUMS)
    assert (tmp_path / "images").read_bytes() == idx(IMAGES)


def test_keeps_nothing_with_a_wrong_checksum(data, mirror, tmp_path):
    with pytest.raises(data.DataError, match=r"checksum is wrong\n.*--data"):
        data.download(tmp_path / "cache", [mirror("tampered")], CHECKSUMS)
    assert not list((tmp_path / "cache").iterdir())
