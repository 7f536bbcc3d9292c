"""The kernel that finds a column's distinct texts, against Arrow."""

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gputree import DecisionTreeRegressor
from gputree.backends.cpu.table.texts import KEY_BYTES, MAX_TEXTS, index_texts
from gputree.backends.selection import MIN_ROWS_FOR_TEXT_KERNEL

# Few letters, so that texts differ in one place or only in length.
short_texts = st.text("a\0é", max_size=KEY_BYTES).filter(lambda text: len(text.encode()) < KEY_BYTES)


def assert_indexed(texts, skipped=0):
    cells = pa.array(texts, pa.large_string())[skipped:]
    distinct, index = index_texts(cells)
    assert distinct.equals(cells.drop_null().unique())
    assert [None if own < 0 else distinct[own].as_py() for own in index] == texts[skipped:]


@settings(max_examples=300, derandomize=True, deadline=None)
@given(st.lists(st.none() | short_texts, min_size=1), st.integers(0, 1))
def test_every_row_finds_its_own_text(texts, skipped):
    assert_indexed(texts + texts[::-1], skipped)


def test_texts_that_differ_in_any_one_byte_stay_apart():
    lengths = range(KEY_BYTES)
    assert_indexed(
        ["x" * n for n in lengths] + [("x" * at + "y").ljust(n, "x") for n in lengths for at in range(n)]
    )


@pytest.mark.parametrize("pattern", ["{}", "id-{:012}", "{:08x}-common-suffix"])
def test_the_table_holds_as_many_texts_as_it_says(pattern):
    texts = [pattern.format(number) for number in range(MAX_TEXTS + 1)]
    assert_indexed(texts[:-1])
    assert index_texts(pa.array(texts, pa.large_string())) is None


@pytest.mark.parametrize("last", ["short", None, "x" * KEY_BYTES])
@pytest.mark.parametrize("text_type", [pa.string(), pa.large_string(), pa.string_view()], ids=str)
def test_a_long_column_gives_the_model_and_the_predictions_of_the_reference(last, text_type):
    codes = np.random.default_rng(0).integers(400, size=MIN_ROWS_FOR_TEXT_KERNEL)
    table = pa.table({"town": pa.array([*(f"town {code**3}" for code in codes[1:]), last], text_type)})
    y = np.append(np.sin(codes[1:]), 9)
    ours, reference = (
        DecisionTreeRegressor(max_depth=5, backend=name).fit(table, y) for name in ("cpu", "numpy")
    )
    assert ours.fingerprint() == reference.fingerprint()
    assert np.array_equal(ours.predict(table), reference.predict(table))
