from itertools import permutations

import pytest

from layerkit.checks.forward.leaks import cuts, halves


@pytest.mark.parametrize("length", [2, 5, 16, 17])
def test_the_trials_cover_every_pair_that_is_forbidden_and_no_other(length):
    def covered(trials):
        return {(i, j) for t in trials for i, j in permutations(range(length), 2) if t[i] > t[j]}

    pairs = set(permutations(range(length), 2))
    assert covered(halves(length)) == pairs
    assert covered(cuts(length, range(length))) == {(i, j) for i, j in pairs if i > j}
