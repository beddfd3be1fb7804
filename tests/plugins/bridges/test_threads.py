import os
import subprocess
import sys

import pytest

pytest.importorskip("torch")

TAKE_TURNS = """
import os, torch, layerkit as lk
from layerkit_torch import _threads, to_torch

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
