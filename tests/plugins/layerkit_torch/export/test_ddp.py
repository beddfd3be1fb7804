import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest

torch = pytest.importorskip("torch")

EXAMPLE = Path(__file__).parents[4] / "docs" / "examples" / "ddp.py"


def run(*launcher, out):
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    result = subprocess.run(
        [sys.executable, *launcher, EXAMPLE, "--steps", "100", "--out", out],
        env=os.environ | {"GLOO_SOCKET_IFNAME": loopback},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert result.returncode == 0, result.stderr
    assert float(result.stdout.split()[-1]) < 0.3  # an untrained network scores about 1
    return [torch.load(path) for path in sorted(out.iterdir())]


@pytest.mark.slow
def test_two_ranks_agree_with_each_other_and_with_one_process(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    torchrun = (
        f"-m torch.distributed.run --nproc-per-node 2 --master-addr 127.0.0.1 --master-port {port}"
    )
    first, second = run(*torchrun.split(), out=tmp_path / "two")
    (alone,) = run(out=tmp_path / "one")
    torch.testing.assert_close(first, second, rtol=0, atol=0)
    torch.testing.assert_close(first, alone, rtol=1e-4, atol=1e-5)
