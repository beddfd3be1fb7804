import gc
import os
from pathlib import Path

# Set before NumPy loads: the workers of a parallel run would fight over BLAS's threads.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("OMP_NUM_THREADS", "1")
# Or JAX would take most of a GPU, which it shares with CuPy, PyTorch and the other workers.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

import pytest
from hypothesis import HealthCheck, settings

import layerkit as lk

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=40,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _seeded():
    lk.seed(0)


#: A file that lists the tests that have passed. A later run with the same file leaves them out.
PASSED = os.environ.get("LAYERKIT_PASSED_TESTS")


def pytest_collection_modifyitems(items):
    if PASSED:
        passed = set(Path(PASSED).read_text("utf-8").splitlines())
        items[:] = [item for item in items if item.nodeid not in passed]


def pytest_collection_finish():
    gc.freeze()  # or each full collection would go through all of PyTorch and JAX again


def pytest_unconfigure():
    gc.unfreeze()  # or Triton reports its objects as leaked


def pytest_terminal_summary(terminalreporter):
    if PASSED:
        with open(PASSED, "a", encoding="utf-8") as file:
            reports = terminalreporter.stats.get("passed", [])
            file.writelines(f"{report.nodeid}\n" for report in reports)


def _forbid_skip(report, may_skip):
    """With LAYERKIT_NO_SKIPS set, a missing PyTorch, JAX or browser is a failure."""
    if report.skipped and os.environ.get("LAYERKIT_NO_SKIPS") and not may_skip:
        report.outcome = "failed"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _forbid_skip((yield), may_skip=False)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    # A check of the layer contract skips where it does not apply to the layer.
    contract = "layer_check" in getattr(item, "fixturenames", ())
    return _forbid_skip((yield), may_skip=contract or item.get_closest_marker("gpu") is not None)
