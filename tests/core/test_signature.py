import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import layerkit as lk
from layerkit.core.signature import Input, Signature, parse
from layerkit.errors import SignatureError

LOSS = parse("x: ... n, labels: int[n] ..., mask?: bool ...")
X, LABELS = np.ones((2, 3)), np.array([0, 2])


def test_the_parts_of_a_signature():
    assert LOSS.inputs == (
        Input("x", False, None, None, ("...", "n")),
        Input("labels", False, "int", "n", ("...",)),
        Input("mask", True, "bool", None, ("...",)),
    )


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ((X, None, None), "labels is missing"),
        ((X, LABELS * 1.0, None), "labels has dtype float64"),
        ((X, LABELS + 1, None), "holds 3.*n = 3"),
        ((X, LABELS - 1, None), "holds -1"),
        ((X, LABELS, np.ones(4, bool)), r"\(4,\) in mask.*\(2,\) in x"),
        ((np.ones(()), LABELS, None), "does not have the axes"),
        ((X, LABELS, None, X), "got 4 inputs"),
    ],
)
def test_refusals_name_the_cause_even_after_a_pass(arrays, message):
    assert LOSS.check("Loss", (X, LABELS, None)) == {"...": (2,), "n": 3}
    with pytest.raises(lk.InputError, match=f"Loss: .*{message}"):
        LOSS.check("Loss", arrays)


@pytest.mark.parametrize(
    "text", ["x: ... ...", "x, x", "x: n-1", "1x", "x: int[k] n", "x,,y", "x: n int", ["x"]]
)
def test_a_malformed_signature_fails_where_the_class_is_defined(text):
    with pytest.raises(SignatureError):
        type("Bad", (lk.Function,), {"signature": text})


@given(st.lists(st.sampled_from([*"xn2:,?[] é\n", "...", "int", "int[n]"]), max_size=9))
def test_any_text_parses_or_is_refused(parts):
    try:
        names = Signature("".join(parts)).names
    except SignatureError:
        return
    assert all(name.isidentifier() for name in names)


@given(
    st.lists(
        st.lists(st.sampled_from(["a", "b", "2", "..."]), unique=True), min_size=1, max_size=3
    ),
    st.fixed_dictionaries({"a": st.integers(0, 3), "b": st.integers(0, 3)}),
    st.lists(st.integers(0, 3), max_size=2).map(tuple),
)
def test_axes_bind_to_the_lengths_that_made_the_shapes(inputs, lengths, leading):
    signature = Signature(", ".join(f"x{i}: {' '.join(axes)}" for i, axes in enumerate(inputs)))
    parts = {"...": leading, "2": (2,)} | {axis: (n,) for axis, n in lengths.items()}
    arrays = [np.ones(sum((parts[axis] for axis in axes), ())) for axes in inputs]
    used = {axis for axes in inputs for axis in axes} - {"2"}
    expected = lengths | {"...": leading}
    assert signature.check("F", arrays) == {axis: expected[axis] for axis in used}


@given(st.integers(0, 4), st.integers(0, 4))
def test_a_mismatch_names_the_axis(n, more):
    with pytest.raises(lk.InputError, match=f"axis 'n' is {n + more + 1} in gain.*but {n} in x"):
        parse("x: ... n, gain: n").check("F", (np.ones((2, n)), np.ones(n + more + 1)))
