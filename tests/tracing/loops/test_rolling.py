"""A loop in forward becomes a loop in backward, which holds for any number of iterations."""

import re

import pytest

import layerkit as lk
from layerkit.errors import DeriveError
from tests.deriving.test_api import completed, normal
from tests.tracing.loops import forwards


@pytest.mark.slow
@pytest.mark.parametrize("body", forwards.DERIVED, ids=lambda body: body.__name__)
def test_a_loop_is_right_for_other_numbers_of_iterations(body):
    source, derived = completed(forwards.layer_of(body))
    assert "    for " in source
    for steps, length, width in [(1, 1, 2), (6, 9, 5)]:
        lk.check_gradients(derived(steps, 0.5), normal(length, width), normal(width, width) / 2)


def test_a_recurrence_saves_what_its_iterations_need_and_adds_in_place():
    source, _ = completed(forwards.layer_of(forwards.recurrence))
    assert "tape.append((t, h, tanh))" in source
    assert "for t, h, tanh in reversed(tape):" in source
    assert "gx[t] += gh" in source
    assert "gw += " in source


@pytest.mark.slow
@pytest.mark.parametrize("body", [forwards.written_outputs, forwards.states_in_one_array])
def test_no_iteration_copies_or_clears_a_whole_array(body):
    source, _ = completed(forwards.layer_of(body))
    assert not re.search(r"\w\.copy\(\)|\] = 0", source)


@pytest.mark.slow
@pytest.mark.parametrize("steps", [0, 1])
def test_an_example_may_have_too_few_iterations_to_roll_up(steps):
    layer = forwards.layer_of(forwards.start_that_is_also_an_invariant)
    _, derived = completed(layer, layer(steps), normal(4, 3), normal(3, 3))
    lk.check_gradients(derived(5), normal(2, 2), normal(2, 2) / 2)


@pytest.mark.slow
def test_a_branch_in_a_loop_stays_a_branch():
    source, _ = completed(forwards.layer_of(forwards.special_first_iteration))
    assert "        if t == 0:\n" in source
    assert not re.search(r"^ {8}.*\.copy\(\)", source, re.MULTILINE)


@pytest.mark.slow
def test_a_loop_without_a_state_needs_no_tape():
    assert "tape" not in completed(forwards.layer_of(forwards.shifted_sum))[0]


@pytest.mark.parametrize("body", forwards.REFUSED, ids=lambda body: body.__name__)
def test_an_irregular_loop_is_refused_at_its_line(body):
    with pytest.raises(DeriveError, match="This loop cannot be written") as raised:
        lk.derive(forwards.layer_of(body))
    assert str(raised.value).endswith("# here")
