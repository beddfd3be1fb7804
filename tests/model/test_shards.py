import json
import os

import pytest
from numpy.testing import assert_array_equal
from safetensors.numpy import save_file

import layerkit as lk
from layerkit.errors import CheckpointError
from layerkit.optimizers import SGD
from tests.model.helpers import Net, assert_same_state, posix_only, tied

FIRST, SECOND = "modèle 1-of-2.safetensors", "modèle 2-of-2.safetensors"
WEIGHT_MAP = {"my_bias": FIRST, "linear.weight": SECOND, "linear.bias": SECOND, "calls": FIRST}


@pytest.fixture
def state():
    return Net().state_dict()


@pytest.fixture
def index(tmp_path, state):
    folder = tmp_path / "mon modèle"
    folder.mkdir()
    for name in (FIRST, SECOND):
        save_file({key: state[key] for key in state if WEIGHT_MAP[key] == name}, folder / name)
    index = folder / "model.safetensors.index.json"
    index.write_text(json.dumps({"metadata": {"total_size": 48}, "weight_map": WEIGHT_MAP}))
    return index


@pytest.mark.parametrize("name", ["index.json", "index"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_an_index_loads_with_a_bom_and_crlf(index, state, name, encoding):
    text = json.dumps(json.loads(index.read_text()), indent=2, ensure_ascii=False)
    index.with_name(name).write_text(f"\n{text}", encoding, newline="\r\n")
    net = Net(None)
    result = lk.load(net, index.with_name(name))
    assert (result, result.metadata) == (([], []), {"total_size": 48})
    assert_same_state(net.state_dict(), state)


@posix_only
def test_the_files_may_be_symbolic_links_as_in_hugging_faces_cache(index, state):
    for number, file in enumerate(list(index.parent.iterdir())):
        file.symlink_to(file.rename(index.parents[1] / f"blob{number}"))
    lk.load(net := Net(), index)
    assert_same_state(net.state_dict(), state)


def test_a_checkpoint_that_is_named_json_is_no_index(index, state):
    lk.save(net := Net(), index)
    lk.load(other := Net(), index)
    assert_same_state(other.state_dict(), net.state_dict())


@pytest.mark.parametrize(
    ("shard", "message"),
    [
        ("absent", "lacks 1 of its 3 shards: 'absent'"),
        ("", "lacks 1 of"),
        ("a\0b", "lacks 1 of"),
        pytest.param("x" * 100_000, "lacks 1 of", id="long"),
        (f"../mon modèle/{FIRST}", "outside its folder"),
        ("..\\shard", "outside its folder"),
        ("/shard", "outside its folder"),
        ("C:shard", "outside its folder"),
        (SECOND, "lacks 'calls', which model.safetensors.index.json places there"),
        ("model.safetensors.index.json", "not a safetensors file"),
        (3, "names no file for 'calls'"),
    ],
)
def test_a_wrong_shard_is_named_and_nothing_is_loaded(index, shard, message):
    index.write_text(json.dumps({"weight_map": WEIGHT_MAP | {"calls": shard}}))
    net = Net()
    before = net.state_dict()
    with pytest.raises(CheckpointError, match=message) as caught:
        lk.load(net, index, strict=False)
    assert len(str(caught.value)) < 600
    assert_same_state(net.state_dict(), before)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "not valid JSON"),
        ('{"weight_map": {', "not valid JSON"),
        pytest.param("[" * 100_000, "not valid JSON", id="deep"),
        ('{"hidden_size": 8}', "no tensors"),
        ('{"weight_map": {}}', "no tensors"),
        ("[]", "no tensors"),
    ],
)
def test_a_wrong_index_is_named(index, text, message):
    index.write_text(text)
    with pytest.raises(CheckpointError, match=message):
        lk.load(Net(), index)


def test_a_huge_index_a_truncated_shard_and_no_optimizer(index):
    with pytest.raises(CheckpointError, match="no optimizer"):
        lk.load(SGD(Net().parameters()), index)
    os.truncate(index.with_name(SECOND), 20)
    with pytest.raises(CheckpointError, match=f"{SECOND} is truncated"):
        lk.load(Net(), index)
    os.truncate(index, 100_000_001)
    with pytest.raises(CheckpointError, match="limit for an index"):
        lk.load(Net(), index)


@pytest.mark.slow
def test_what_hugging_face_writes_loads_with_its_ties(tmp_path):
    torch = pytest.importorskip("torch")
    hub = pytest.importorskip("huggingface_hub")
    theirs = torch.nn.Sequential(*(torch.nn.Linear(2, 2, bias=False) for _ in range(3)))
    theirs[1].weight = theirs[0].weight
    hub.save_torch_model(theirs.bfloat16(), tmp_path, max_shard_size=8)
    ours = tied()
    ours.append(lk.links.Linear(2, 2, bias=False))
    lk.load(ours, tmp_path / "model.safetensors.index.json")
    for key, tensor in theirs.state_dict().items():
        assert_array_equal(ours.state_dict()[key], tensor.float().numpy(), strict=True)
