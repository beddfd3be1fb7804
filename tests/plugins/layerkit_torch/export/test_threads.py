import contextlib
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import threadpoolctl

import layerkit as lk
import layerkit_torch

torch = pytest.importorskip("torch")
to_torch = layerkit_torch.to_torch

PATIENCE = 60  # seconds after which a wait counts as a deadlock
USERS_THREADS = 3


class Calling(lk.Function):
    """The identity, which calls `action` in forward and in backward."""

    def __init__(self, action):
        self.action = action

    def forward(self, inputs):
        self.action()
        return inputs[0]

    def backward(self, inputs, grad_outputs):
        self.action()
        return grad_outputs[0]


def forward(action):
    return to_torch(Calling(action))(torch.ones(2, requires_grad=True))


def in_a_new_thread(action):
    with ThreadPoolExecutor(1) as pool:
        pool.submit(action).result()


@pytest.fixture
def blas_threads(monkeypatch):
    """Give both libraries several threads, and return a function that counts those of BLAS."""
    from layerkit_torch._export import _threads

    pools = threadpoolctl.ThreadpoolController().select(threading_layer="pthreads")
    if not pools.lib_controllers:
        pytest.skip("NumPy's BLAS has no threads of its own")
    _threads._competing_pools.cache_clear()  # another test may have loaded SciPy's BLAS since
    monkeypatch.delenv("OPENBLAS_THREAD_TIMEOUT", raising=False)
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    original = pools.limit()
    # threadpoolctl ignores other threads while the one that set a count lives, so this one ends.
    in_a_new_thread(lambda: pools.limit(limits=USERS_THREADS))
    yield lambda: max(pool["num_threads"] for pool in pools.info())
    in_a_new_thread(original.restore_original_limits)
    torch.set_num_threads(before)


@contextlib.contextmanager
def call_in_another_thread():
    """Keep another thread inside a wrapped forward for the length of the block."""
    entered, may_leave = threading.Event(), threading.Event()

    def wait():
        entered.set()
        assert may_leave.wait(PATIENCE)

    with ThreadPoolExecutor(1) as pool:
        call = pool.submit(forward, wait)
        try:
            assert entered.wait(PATIENCE)
            yield
        finally:
            may_leave.set()
        call.result()


def test_blas_has_one_thread_only_during_forward_and_backward(blas_threads):
    seen = []
    y = forward(lambda: seen.append((blas_threads(), torch.get_num_threads())))
    assert blas_threads() == USERS_THREADS
    y.sum().backward()
    assert blas_threads() == USERS_THREADS
    assert seen == [(1, 2), (1, 2)]


def test_the_threads_come_back_after_an_error(blas_threads):
    with pytest.raises(ZeroDivisionError):
        forward(lambda: 1 / 0)
    assert blas_threads() == USERS_THREADS


def test_a_nested_call_leaves_the_limit_to_the_outer_one(blas_threads):
    seen = []

    def nest():
        forward(lambda: seen.append(blas_threads()))
        seen.append(blas_threads())

    forward(nest)
    assert seen == [1, 1]
    assert blas_threads() == USERS_THREADS


def test_a_call_within_another_threads_call_leaves_the_limit_to_it(blas_threads):
    with call_in_another_thread():
        forward(lambda: None)
        assert blas_threads() == 1
    assert blas_threads() == USERS_THREADS


def test_the_threads_come_back_when_the_first_of_two_calls_ends_first(blas_threads):
    with contextlib.ExitStack() as first:
        first.enter_context(call_in_another_thread())
        forward(first.close)
    assert blas_threads() == USERS_THREADS


def test_blas_keeps_its_threads_with_the_users_timeout(blas_threads, monkeypatch):
    monkeypatch.setenv("OPENBLAS_THREAD_TIMEOUT", "18")
    seen = []
    forward(lambda: seen.append(blas_threads()))
    assert seen == [USERS_THREADS]


def test_blas_keeps_its_threads_beside_a_pytorch_with_one(blas_threads):
    torch.set_num_threads(1)
    seen = []
    forward(lambda: seen.append(blas_threads()))
    assert seen == [USERS_THREADS]


def run_with_two_threads(code):
    """Return what `code` prints, and end every process that it started."""
    env = {name: value for name, value in os.environ.items() if "OPENBLAS" not in name}
    env |= {"OMP_NUM_THREADS": "2", "OPENBLAS_NUM_THREADS": "2"}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    command = [sys.executable, "-c", code]
    with subprocess.Popen(command, env=env, start_new_session=True, **pipes) as process:
        try:
            output, errors = process.communicate(timeout=3 * PATIENCE)
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
    assert process.returncode == 0, errors
    return output.strip()


IN_A_WORKER = f"""
import torch
from layerkit import functions as F
from layerkit_torch import to_torch

tanh = to_torch(F.tanh)
torch.set_num_threads(2)
torch.ones(1000, 1000).exp()  # starts PyTorch's threads, which a forked child lacks
loader = torch.utils.data.DataLoader(
    [torch.ones(3, 224, 224)],
    collate_fn=lambda images: float(tanh(images[0]).max()),
    num_workers=1,
    multiprocessing_context="fork",
    timeout={PATIENCE},
)
print(*loader)
"""


@pytest.mark.slow
def test_a_large_call_in_a_data_loaders_worker_does_not_hang():
    assert float(run_with_two_threads(IN_A_WORKER)) == pytest.approx(0.761594)


FORK_DURING_A_CALL = """
import os, threading, threadpoolctl, torch, layerkit as lk
from layerkit_torch import to_torch

torch.set_num_threads(2)
pools = threadpoolctl.ThreadpoolController().select(threading_layer="pthreads")
entered, may_leave = threading.Event(), threading.Event()

def show():
    print(pools.info()[0]["num_threads"], flush=True)

def wait(x):
    entered.set()
    may_leave.wait()
    return x

def shown(x):
    show()
    return x

show()
caller = threading.Thread(target=to_torch(lk.Sequential(wait)), args=[torch.ones(2)])
caller.start()
entered.wait()
if os.fork() == 0:
    show()
    to_torch(lk.Sequential(shown))(torch.ones(2))
    show()
    os._exit(0)
os.wait()
may_leave.set()
caller.join()
show()
"""


@pytest.mark.slow
@pytest.mark.usefixtures("blas_threads")
def test_a_child_forked_during_another_threads_call_has_its_threads_and_can_call():
    before, *later = run_with_two_threads(FORK_DURING_A_CALL).split()
    assert later == [before, "1", before, before]
