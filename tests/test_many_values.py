"""Counting and finding very many values, against Python's own dictionaries."""

from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gputree
from gputree.data.levels import MAX_HASHED_LEVELS, TEXT, positions_in
from gputree.data.value_counts import merged_counts

# Some share both their ends, and some are alike but for the spaces that pad a short one.
TEXTS = st.text("a é\0", max_size=10) | st.text("ab", max_size=2).map("the start{}and the end".format)


@settings(derandomize=True, deadline=None, max_examples=200)
@given(st.lists(st.lists(st.tuples(TEXTS, st.integers(0, 9)), max_size=8), min_size=1, max_size=4))
def test_counts_of_texts_add_up_over_the_parts(parts):
    expected = Counter()
    for text, count in (pair for part in parts for pair in part):
        expected[text] += count
    chunks = [pa.array(["cut off", *(text for text, _ in part)], TEXT)[1:] for part in parts]
    distinct, sums = merged_counts(chunks, np.array([count for part in parts for _, count in part], np.int64))
    assert sorted(zip(distinct.to_pylist(), sums.tolist(), strict=True)) == sorted(expected.items())


@pytest.mark.parametrize(
    ("other", "expected"),
    [
        ([2.0, 0.5], {0.5: 8, 1.0: 1, 2.0: 6}),
        (pa.array(["2", "9" * 30], TEXT), {"1": 1, "2": 6, "9" * 30: 8}),
    ],
)
def test_whole_numbers_are_counted_with_the_wider_values_of_other_parts(other, expected):
    distinct, sums = merged_counts([pa.array([1, 2]), pa.array(other)], np.array([1, 2, 4, 8]))
    assert dict(zip(distinct.to_pylist(), sums.tolist(), strict=True)) == expected


@pytest.mark.parametrize("make", [int, float, "level {}".format])
@pytest.mark.parametrize("n_values", [0, 1, 500, 3 * MAX_HASHED_LEVELS])
def test_a_value_is_found_at_its_first_level(make, n_values):
    rng = np.random.default_rng(n_values)

    def drawn(n):
        return [make(own) if own % 50 else None for own in rng.integers(0, 3000, n).tolist()]

    levels, values = drawn(2 * MAX_HASHED_LEVELS), drawn(n_values)
    first = {level: position for position, level in reversed(list(enumerate(levels))) if level is not None}
    found = positions_in(pa.array(values, pa.array(levels).type), pa.array(levels))
    assert found.tolist() == [first.get(value, -1) for value in values]


@pytest.mark.parametrize("write", [pyarrow.csv.write_csv, pyarrow.parquet.write_table])
def test_files_with_an_identifier_and_many_customers_give_the_model_of_their_frame(write, tmp_path):
    rng = np.random.default_rng(0)
    customers = rng.integers(0, 2 * MAX_HASHED_LEVELS, 20_000)
    X = pa.table(
        {"id": [rng.bytes(16).hex() for _ in customers], "customer": [f"no {own}" for own in customers]}
    )
    y = customers % 2
    for start in range(0, len(y), 2500):
        write(X.append_column("y", [y]).slice(start, 2500), tmp_path / f"part{start}")
    models = [gputree.DecisionTreeClassifier(max_depth=2, random_state=0) for _ in range(2)]
    for model, given_rows in zip(models, [(X, y), (gputree.scan(tmp_path, target="y"),)], strict=True):
        with pytest.warns(UserWarning, match="'id'"):
            model.fit(*given_rows)
    assert models[0].fingerprint() == models[1].fingerprint()
    assert (models[1].predict(gputree.scan(tmp_path)) == y).all()
