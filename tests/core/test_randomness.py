import sys
import threading

import numpy as np
import pytest

import layerkit as lk
from layerkit import functions as F
from tests.concurrency import in_child, needs_fork
from tests.environments import run

pytestmark = needs_fork


def mask():
    return F.dropout(np.ones(64), 0.5).data.tobytes()


def masks_of_a_family():
    """Return the masks of two children, of a child and its child, and of the parent."""
    children = [in_child(mask), in_child(mask)]
    return [*children, *in_child(lambda: (in_child(mask), mask())), mask()]


@pytest.mark.parametrize("draws_before", [0, 1])
@pytest.mark.parametrize("seed", [None, 3])
def test_each_child_draws_its_own_masks_and_a_seed_repeats_them(seed, draws_before):
    def program():
        lk.seed(seed)
        for _ in range(draws_before):
            mask()
        return masks_of_a_family()

    first, second = program(), program()
    assert len(set(first)) == 5
    assert len(set(first + second)) == (10 if seed is None else 5)
    assert (first == second) == (seed is not None)


@pytest.mark.parametrize("seed", [3, lambda: 3], ids=["number", "function"])
def test_children_differ_inside_a_seeded_block(seed):
    with lk.seeded(seed):
        inside = masks_of_a_family()
    lk.seed(3)
    assert inside == masks_of_a_family()
    assert len(set(inside)) == 5


def test_a_fork_leaves_the_parents_numbers_alone_and_a_child_can_seed():
    def seeded_draw():
        lk.seed(0)
        return lk.rng().random()

    expected = np.random.default_rng(0).random(2)
    assert lk.rng().random() == expected[0]
    assert in_child(seeded_draw) == expected[0]
    assert lk.rng().random() == expected[1]


def test_a_generator_that_was_kept_differs_too():
    kept = lk.rng()
    assert len({in_child(kept.random), in_child(kept.random), kept.random()}) == 3


def test_a_child_can_draw_although_a_thread_was_drawing():
    generator, done = lk.rng(), threading.Event()

    def draw():
        while not done.is_set():
            generator.random(100_000)

    thread = threading.Thread(target=draw)
    thread.start()
    try:
        assert len({in_child(generator.random) for _ in range(3)}) == 3
    finally:
        done.set()
        thread.join()


@pytest.mark.slow
def test_dataloader_workers_differ_in_each_epoch():
    pytest.importorskip("torch")
    script = """
import numpy as np, torch, layerkit as lk
dropout = lk.links.Dropout(0.5)
lk.links.Linear(2, 2)  # draws
loader = torch.utils.data.DataLoader(
    range(2), num_workers=2, multiprocessing_context="fork",
    collate_fn=lambda batch: dropout(np.ones(64)).data.tobytes(),
)
print(len({mask for epoch in range(2) for mask in loader}))
"""
    assert run(sys.executable, "-c", script).stdout.strip() == "4"
