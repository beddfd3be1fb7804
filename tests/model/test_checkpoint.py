import errno
import json
import os
import pickle
import subprocess
import sys
import tracemalloc
import zipfile
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from numpy.testing import assert_allclose, assert_array_equal

import layerkit as lk
from layerkit import links as L
from layerkit.errors import CheckpointError, StateError
from layerkit.optimizers import SGD, Adam, AdamW
from tests.concurrency import in_child, needs_fork
from tests.model.helpers import Net, assert_same_state, holding, posix_only, tied

DATA = Path(__file__).parent / "data"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "mon modèle.safetensors"


def train(net, optimizer, steps):
    for step in steps:
        optimizer.zero_grad()
        (net(np.sin(np.arange(3, dtype=np.float32) + step)) ** 2).sum().backward()
        optimizer.step()


def with_header(header, body=b""):
    text = json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text + body


def test_any_layout_and_0d_arrays_come_back(path):
    grid = np.arange(12.0).reshape(3, 4)
    arrays = [grid.T, grid[::-1, ::2], np.array(3.0), grid[:0], grid > 4, grid.astype(">f4")]
    saved, loaded = lk.Link(), lk.Link()
    saved.state_dict = lambda: {f"b{i}": array for i, array in enumerate(arrays)}
    for key, array in saved.state_dict().items():
        loaded.register_buffer(key, np.zeros_like(array))
    lk.save(saved, path)
    lk.load(loaded, path)
    assert_same_state(loaded.state_dict(), saved.state_dict())


@pytest.mark.parametrize("together", [True, False])
@pytest.mark.parametrize(
    ("kind", "settings"),
    [(SGD, {"momentum": 0.9, "dampening": 0.5}), (Adam, {"amsgrad": True}), (AdamW, {})],
)
def test_resuming_is_bit_identical(path, kind, settings, together):
    net, resumed = Net(), Net(None)
    optimizer = kind(net.parameters(), np.float32(0.01), **settings)
    second = kind(resumed.parameters())
    train(net, optimizer, range(10))
    if together:
        lk.save(net, path, optimizer=optimizer)
        lk.load(resumed, path, optimizer=second)
    else:
        for source, target in [(optimizer, second), (net, resumed)]:
            lk.save(source, str(path))
            lk.load(target, str(path))
    train(net, optimizer, range(10, 40))
    train(resumed, second, range(10, 40))
    assert_same_state(resumed.state_dict(), net.state_dict())


def test_a_link_and_its_optimizer_load_together_or_not_at_all(path):
    net, other, wide = Net(), Net(), Net()
    optimizer = Adam(net.parameters())
    train(net, optimizer, range(2))
    lk.save(net, path, optimizer)
    before = other.state_dict()
    with pytest.raises(StateError, match="another optimizer"):
        lk.load(other, path, optimizer=SGD(other.parameters()))
    assert_same_state(other.state_dict(), before)

    untouched = Adam(wide.parameters())
    wide.register_buffer("more", np.ones(1))
    with pytest.raises(StateError, match="more"):
        lk.load(wide, path, optimizer=untouched)
    assert not untouched.state
    assert lk.load(wide, path, strict=False).missing_keys == ["more"]
    lk.load(other, path)
    assert_same_state(other.state_dict(), net.state_dict())


def test_wrong_calls(path):
    net = Net()
    optimizer = SGD(net.parameters())
    lk.save(optimizer, path)
    with pytest.raises(CheckpointError, match="only an optimizer"):
        lk.load(net, path, strict=False)
    lk.save(net, path)
    with pytest.raises(CheckpointError, match="no optimizer"):
        lk.load(optimizer, path)
    with pytest.raises(TypeError, match="by name"):
        lk.load(net, path, optimizer)
    with pytest.raises(TypeError, match=r"lk.save\(link, path\)"):
        lk.save(path, net)
    for use in (lk.save, lk.load):
        with pytest.raises(CheckpointError, match="folder"):
            use(net, path.parent)
        with pytest.raises(FileNotFoundError, match=r"absent.model"):
            use(net, path.parent / "absent" / "model")


def test_files_of_format_version_1_still_load():
    """They hold w = [1, 2] after one step of Adam at 0.5 with the gradient [10, -20]."""
    for files in (["link", "adam"], ["both", "both"]):
        link = holding(w=lk.Parameter.lazy((None,)))
        optimizer = Adam(link.parameters())
        for target, name in zip((link, optimizer), files, strict=True):
            lk.load(target, DATA / f"version1_{name}.safetensors")
        assert_allclose(link.w.data, [0.5, 2.5], rtol=1e-6)
        assert_allclose(optimizer.state[link.w]["exp_avg"], [1, -2], rtol=1e-6)
        link.w.grad = np.float32([10, -20])
        optimizer.step()
        assert_allclose(link.w.data, [0, 3], atol=1e-6)


def test_other_programs_can_read_the_file(path):
    net = Net()
    lk.save(net, path)
    with safetensors.safe_open(path, "numpy") as file:
        assert file.metadata() == {"layerkit_format_version": "1"}
        assert_array_equal(file.get_tensor("linear.weight"), net.linear.weight.data)


@posix_only
def test_permissions_follow_the_umask_and_a_symbolic_link_stays(path):
    shortcut = path.with_name("latest")
    shortcut.symlink_to(path)
    before = os.umask(0o027)
    try:
        lk.save(Net(), shortcut)
    finally:
        os.umask(before)
    assert shortcut.is_symlink()
    assert path.stat().st_mode & 0o777 == 0o640


@posix_only
@pytest.mark.parametrize("on_limit", ["SIG_IGN", "SIG_DFL"], ids=["full disk", "killed"])
def test_an_interrupted_save_leaves_the_old_file(path, on_limit):
    lk.save(Net(), path)
    old = path.read_bytes()
    script = f"""
import resource, signal, sys, numpy, layerkit as lk
signal.signal(signal.SIGXFSZ, signal.{on_limit})
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))
lk.save(lk.ParameterList([lk.Parameter(numpy.ones(10_000))]), sys.argv[1])
"""
    run = subprocess.run([sys.executable, "-B", "-c", script, path], capture_output=True, text=True)
    assert path.read_bytes() == old
    if on_limit == "SIG_DFL":
        assert run.returncode < 0
    else:
        assert f"[Errno {errno.EFBIG}]" in run.stderr
        assert list(path.parent.iterdir()) == [path]


def test_every_truncation_is_named(path):
    lk.save(L.Linear(2, 1), path)
    whole, link = path.read_bytes(), L.Linear(2, 1)
    for size in range(len(whole)):
        path.write_bytes(whole[:size])
        with pytest.raises(CheckpointError, match="is truncated" if size else "is empty"):
            lk.load(link, path)


def one_tensor(dtype="F32", shape=(1,), end=4):
    return with_header({"w": {"dtype": dtype, "shape": shape, "data_offsets": [0, end]}}, bytes(4))


BAD_FILES = {
    "claims 1,152,921": (2**60).to_bytes(8, "little") + b"{}",
    "claims 1,000,000,000": one_tensor(shape=[250_000_000_000], end=10**12),
    "is damaged": one_tensor(shape=[7]),
    "header cannot be read": with_header({"w": 3}),
    "F8_E4M3": one_tensor("F8_E4M3", [4]),
    "version '2'.*upgrade": with_header({"__metadata__": {"layerkit_format_version": "2"}}),
    "pickle": pickle.dumps({"w": [1.0]}),
    "not a safetensors file": b"<!doctype html>",
}


@pytest.mark.parametrize("message", BAD_FILES)
def test_a_bad_file_is_named(path, message):
    path.write_bytes(BAD_FILES[message])
    with pytest.raises(CheckpointError, match=message):
        lk.load(Net(), path)


def test_a_pt_file(path):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("model/data.pkl", b"")
    with pytest.raises(CheckpointError, match=r"\.pt.*save_file"):
        lk.load(Net(), path)


def test_a_damaged_optimizer_entry(path):
    path.write_bytes(with_header({"__metadata__": {"layerkit_optimizer": "[]"}}))
    with pytest.raises(CheckpointError, match="its optimizer"):
        lk.load(SGD(Net().parameters()), path)


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_pytorchs_files_load(path, dtype):
    torch = pytest.importorskip("torch")
    from safetensors.torch import save_model

    theirs = torch.nn.Sequential(*(torch.nn.Linear(2, 2, bias=False) for _ in range(2)))
    theirs[1].weight = theirs[0].weight
    save_model(theirs.to(getattr(torch, dtype)), str(path))
    ours = tied()
    lk.load(ours, path)
    assert_array_equal(ours[1].weight.data, theirs[1].weight.float().detach().numpy(), strict=True)


def peak_of(function):
    tracemalloc.start()
    try:
        function()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_saving_copies_nothing_and_loading_holds_only_what_it_loads(path):
    link = holding(w=lk.Parameter(np.ones(1_000_000)))
    optimizer, size = Adam(link.parameters()), link.w.data.nbytes
    link.w.sum().backward()
    optimizer.step()
    lk.save(link, path, optimizer)  # imports what it needs
    assert peak_of(lambda: lk.save(link, path, optimizer)) < 0.1 * size
    assert peak_of(lambda: lk.load(link, path)) < 1.1 * size
    assert peak_of(lambda: lk.load(optimizer, path)) < 2.1 * size
    assert peak_of(lambda: lk.load(link, path, optimizer=optimizer)) < 3.1 * size


def test_a_hook_or_an_override_that_edits_the_state_changes_only_the_file(path):
    class Halving(SGD):
        def state_dict(self):
            state = super().state_dict()
            state["param_groups"][0]["lr"] /= 2
            return state

    link = holding(w=lk.Parameter([1.0]))
    link.register_state_dict_hook(lambda link, state, prefix: state["w"].fill(7))
    optimizer = Halving(link.parameters(), 1)
    lk.save(link, path, optimizer)
    assert (link.w.item(), optimizer.param_groups[0]["lr"]) == (1, 1)
    lk.load(link, path, optimizer=optimizer)
    assert (link.w.item(), optimizer.param_groups[0]["lr"]) == (7, 0.5)


def test_a_file_system_that_cannot_map_files(path, monkeypatch):
    def refuse(*args):
        raise OSError("No such device (os error 19)")

    monkeypatch.setattr(safetensors, "safe_open", refuse)
    net, other = Net(), Net()
    lk.save(net, path)
    lk.load(other, path)
    assert_same_state(other.state_dict(), net.state_dict())
    path.write_bytes(BAD_FILES["is damaged"])
    with pytest.raises(CheckpointError, match="is damaged"):
        lk.load(other, path)


def test_a_run_with_dropout_resumes_with_its_random_stream(path):
    net, resumed = (lk.Sequential(L.Linear(3, 8), L.Dropout(0.5)) for _ in range(2))
    train(net, SGD(net.parameters()), range(3))
    lk.rng().random(dtype=np.float32)  # leaves half of a 64-bit draw in the generator
    lk.save(net, path, rng=True)
    expected = lk.rng().random(3, np.float32)
    train(net, SGD(net.parameters()), range(3))

    lk.seed(1)
    kept = lk.rng()
    lk.load(resumed, path, rng=True)
    assert_array_equal(kept.random(3, np.float32), expected)
    train(resumed, SGD(resumed.parameters()), range(3))
    assert_same_state(resumed.state_dict(), net.state_dict())


@needs_fork
def test_children_forked_after_a_resume_draw_what_they_would_have(path):
    net = Net()
    earlier = in_child(lk.rng().random)
    lk.save(net, path, rng=True)
    expected = in_child(lk.rng().random)
    lk.seed(1)
    lk.load(net, path, rng=True)
    assert in_child(lk.rng().random) == expected != earlier


def test_only_a_load_that_asks_and_succeeds_moves_the_stream(path):
    net, wide = Net(), Net(5)
    lk.save(net, path, rng=True)
    lk.seed(1)
    lk.load(net, path)
    with pytest.raises(StateError):
        lk.load(wide, path, rng=True)
    with lk.seeded(2):
        lk.load(net, path, rng=True)
    assert lk.rng().random() == np.random.default_rng(1).random()


def test_a_random_stream_that_is_absent_or_not_layerkits(path):
    net = Net()
    before = net.state_dict()
    lk.save(Net(), path)
    with pytest.raises(CheckpointError, match="no random stream"):
        lk.load(net, path, rng=True)
    assert_same_state(net.state_dict(), before)
    for use in (lk.save, lk.load):
        with pytest.raises(TypeError, match="True or False"):
            use(net, path, rng=np.random.default_rng(0))


@pytest.mark.parametrize("text", ["[]", "{", '{"generator": {}, "forks": 0} '])
def test_a_damaged_random_stream(path, text):
    path.write_bytes(with_header({"__metadata__": {"layerkit_rng": text}}))
    with pytest.raises(CheckpointError, match="its random stream"):
        lk.load(lk.Link(), path, rng=True)


def test_a_file_of_format_version_1_with_metadata_and_a_random_stream():
    """It was saved straight after ``lk.seed(7)``."""
    link = holding(w=lk.Parameter.lazy((None,)))
    result = lk.load(link, DATA / "version1_metadata_rng.safetensors", rng=True)
    assert (link.w.data.tolist(), result.metadata) == ([1, 2], {"step": 100})
    assert lk.rng().random() == np.random.default_rng(7).random()
