from concurrent.futures import ThreadPoolExecutor

import pytest

import layerkit as lk
from tests.core.helpers import leaf


def records():
    return (leaf(1) * 2).requires_grad


def test_each_thread_has_its_own_mode():
    with lk.no_grad(), ThreadPoolExecutor(1) as pool:
        assert pool.submit(records).result()
        assert not records()


def test_blocks_nest_and_can_be_used_again():
    off = lk.no_grad()
    with off:
        with off, lk.enable_grad():
            assert records()
        assert not records()
    with pytest.raises(KeyError), off:
        raise KeyError
    assert records()


def test_as_a_decorator():
    assert not lk.no_grad()(records)()
    assert records()


def test_a_generator_cannot_be_decorated():
    def batches():
        yield records()

    with pytest.raises(TypeError, match="`with` block"):
        lk.no_grad()(batches)


def test_the_decorators_need_no_brackets():
    assert not lk.no_grad(records)()
    assert lk.no_grad(lk.enable_grad(records))()
    with pytest.raises(TypeError, match="function to decorate"):
        lk.no_grad(False)
