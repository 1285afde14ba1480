"""`map` over threads."""

import pytest

from widemargin.native.parallel import in_threads


@pytest.mark.parametrize("form", [list, iter])
@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("count", [0, 1, 20])
def test_results_come_in_order(form, threads, count):
    assert list(in_threads(str, form(range(count)), threads)) == list(map(str, range(count)))


def test_a_stream_is_read_only_an_item_ahead_for_each_thread_and_one_more():
    stream = iter(range(100))
    results = in_threads(str, stream, 3)
    assert next(results) == "0"
    assert next(stream) == 4


def test_the_items_before_a_fault_in_a_stream_are_handed_on():
    results = in_threads(str, map(int, ["1", "2", "x"]), 4)
    assert [next(results), next(results)] == ["1", "2"]
    with pytest.raises(ValueError, match="'x'"):
        next(results)
