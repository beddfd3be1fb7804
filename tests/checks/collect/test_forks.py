import sys
import threading

import pytest

from layerkit.checks.collect import forks


@pytest.mark.parametrize(
    ("platform", "module", "threads", "expected"),
    [
        ("linux", "mine", 1, True),
        ("linux", "mine", 2, False),
        ("linux", "torch", 1, False),
        ("darwin", "mine", 1, False),
    ],
)
def test_a_fork_needs_linux_one_thread_and_no_framework(
    platform, module, threads, expected, monkeypatch
):
    system = type(sys)("sys")
    system.platform, system.modules, system._current_frames = platform, [module], lambda: [1]
    monkeypatch.setattr(forks, "sys", system)
    monkeypatch.setattr(threading, "active_count", lambda: threads)
    assert forks.can_fork() == expected


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_device_that_is_open_rules_a_fork_out():
    can_fork = forks.watch()
    with open("/dev/zero", "rb"):
        assert not can_fork()
