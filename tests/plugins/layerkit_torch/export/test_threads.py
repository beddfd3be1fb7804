import os
import pickle
import subprocess
import sys

import pytest

import layerkit as lk

torch = pytest.importorskip("torch")

TAKE_TURNS = """
import os, torch, layerkit as lk
from layerkit_torch._export import _threads, to_torch

module, x = to_torch(lk.links.Linear(400, 400)), torch.randn(200, 400)
for _ in range(5):
    torch.testing.assert_close(module(x), x @ module.weight.T, rtol=1e-4, atol=1e-4)
print(_threads._timeout and _threads._timeout(), os.environ.get("OPENBLAS_THREAD_TIMEOUT"))
"""


@pytest.mark.slow
@pytest.mark.parametrize(("given", "in_force"), [(None, "18"), ("25", "25")])
def test_both_pools_work_on_and_the_users_timeout_is_kept(given, in_force):
    env = {name: value for name, value in os.environ.items() if "OPENBLAS" not in name}
    env |= {"OMP_NUM_THREADS": "2"} | ({"OPENBLAS_THREAD_TIMEOUT": given} if given else {})
    command = [sys.executable, "-c", TAKE_TURNS]
    result = subprocess.run(command, env=env, capture_output=True, text=True, timeout=200)
    assert result.returncode == 0, result.stderr
    timeout, variable = result.stdout.split()
    assert timeout in (in_force, "None")  # None where NumPy uses another BLAS
    assert variable == str(given)


class FakeBlas:
    """Has a timeout, which it reads from the environment as OpenBLAS does."""

    def __init__(self):
        self.timeout = self.pauses = 0

    def read_environment(self):
        self.timeout = int(os.environ["OPENBLAS_THREAD_TIMEOUT"])

    def pause(self, kind):
        self.pauses += 1


@pytest.mark.parametrize(("threads", "timeout", "pauses"), [(1, 18, 2), (2, 0, 0)])
def test_pytorch_pauses_only_beside_a_short_timeout(threads, timeout, pauses, monkeypatch):
    from layerkit_torch._export import _threads, to_torch

    saved, blas = pickle.dumps(to_torch(lk.links.Linear(400, 400))), FakeBlas()
    monkeypatch.delenv("OPENBLAS_THREAD_TIMEOUT", raising=False)
    monkeypatch.setattr(_threads, "_timeout", lambda: blas.timeout)
    monkeypatch.setattr(_threads, "_read_environment", blas.read_environment)
    monkeypatch.setattr(_threads, "_restart", lambda: None)
    monkeypatch.setattr(_threads, "_pause", blas.pause)
    monkeypatch.setattr(sys, "_current_frames", lambda: dict.fromkeys(range(threads)))
    module = pickle.loads(saved)
    for _ in range(3):
        module(torch.ones(400))
    assert (blas.timeout, blas.pauses) == (timeout, pauses)
