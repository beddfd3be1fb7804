import numpy as np
import pytest

import layerkit as lk
from tests.checks.twins import function, only

normal = np.random.default_rng(0).standard_normal


def inputs_seen(*inputs, forward, backward):
    """Check a layer that must pass, and return the inputs that its backward was given."""
    seen = []

    def watched(_, *arrays):
        seen.append(arrays[:-1])
        return backward(*arrays)

    report = lk.check_layer(function(lambda _, *a: forward(*a), watched), *inputs)
    assert report.verdict == "pass"
    return seen


def test_a_permutation_stays_one_beside_its_inverse():
    order = np.array([2, 0, 3, 1])
    seen = inputs_seen(
        normal((4, 3)),
        order,
        np.argsort(order),
        forward=lambda x, order, _: x[order],
        backward=lambda x, order, inverse, gy: (gy[inverse], None, None),
    )
    assert max(len(x) for x, _, _ in seen) > 64


@pytest.mark.parametrize(
    ("integers", "starts", "sizes"),
    [
        ([0, 2, 5, 7], lambda offsets: offsets[:-1], lambda x, offsets: np.diff(offsets)),
        ([0, 2, 5], lambda starts: starts, lambda x, starts: np.diff(starts, append=len(x))),
        ([2, 1, 4], lambda counts: counts.cumsum() - counts, lambda x, counts: counts),
    ],
)
def test_segments_follow_the_length_and_none_becomes_empty(integers, starts, sizes):
    seen = inputs_seen(
        normal((7, 2)),
        np.array(integers),
        forward=lambda x, i: np.add.reduceat(x, starts(i)),
        backward=lambda x, i, gy: (np.repeat(gy, sizes(x, i), axis=0), None),
    )
    assert max(len(x) for x, _ in seen) > 64


@pytest.mark.parametrize("ids", [[0, 1, 2], [0, 2, 4], [3, 1, 0]])
def test_distinct_indices_into_a_larger_table_are_still_repeated(ids):
    def overwrite(_, table, ids, gy):
        gradient = np.zeros_like(table)
        gradient[ids] = gy
        return gradient, None

    layer = function(lambda _, table, ids: table[ids], overwrite)
    assert only("repeated-indices", layer, normal((5, 4)), np.array(ids)).wrong == [0]


def test_a_distribution_stays_one():
    def softmax(x):
        return np.exp(x - np.logaddexp.reduce(x, -1, keepdims=True))

    def forward(x, target):
        return (target * (np.logaddexp.reduce(x, -1, keepdims=True) - x)).sum()

    target = lk.Variable(softmax(normal((3, 4))), requires_grad=False)
    inputs_seen(
        normal((3, 4)),
        target,
        forward=forward,
        backward=lambda x, t, gy: (gy * (softmax(x) - t), None),
    )


def test_shrinking_keeps_shapes_that_agree():
    layer = function(lambda _, a, b: a * b, lambda _, a, b, gy: (gy * b * (a < 50), gy * a))
    (finding,) = only("large-inputs", layer, normal((4, 6)), normal((4, 6))).findings
    assert [array.shape for array in finding.inputs] == [(1, 1), (1, 1)]


@pytest.mark.parametrize(("signature", "status"), [(None, "skipped"), ("x: batch", "fail")])
def test_a_vectors_only_axis_is_no_batch_unless_it_is_called_one(signature, status):
    def backward(_, x, gy):
        return gy.cumsum()[-1] - gy.cumsum() + gy

    layer = function(lambda _, x: x.cumsum(), backward, signature)
    assert only("empty-batch", layer, normal(4)).outcomes[0].status == status


class Cell(lk.Link):
    def __init__(self, is_always_updated):
        super().__init__()
        self.is_always_updated = is_always_updated
        self.register_buffer("level", np.zeros(3, np.float32), persistent=False)

    def forward(self, x):
        y = x + self.level
        if self.training or self.is_always_updated:
            self.level = y.data.sum(0)
        return y


def test_carried_state_passes_but_learnt_state_must_be_saved():
    x = normal((4, 3), np.float32)
    assert lk.check_layer(Cell(is_always_updated=True), x).verdict == "pass"
    assert only("state-dict", Cell(is_always_updated=False), x).verdict == "fail"


def test_a_waiver_of_repeated_indices_holds_at_every_shape():
    def assign(_, table, ids, gy):
        gradient = np.zeros_like(table)
        gradient[ids] = gy
        return gradient, None

    layer = function(lambda _, table, ids: table[ids], assign)
    waive = {"repeated-indices": "they are distinct"}
    lk.check_layer(lk.Example(layer, normal((5, 4)), np.array([4, 0, 1]), waive=waive))
