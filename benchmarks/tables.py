"""Real and generated tables. Each function takes the number of rows wanted, and returns X and y."""

import os
from pathlib import Path
from typing import Any

import numpy as np
from scipy.sparse import csr_matrix

from gputree.core.types import Array
from gputree.data.generated import two_classes


def real_table(name: str) -> Any:
    import pyarrow.parquet

    if "GPUTREE_DATA" not in os.environ:
        raise FileNotFoundError(f"GPUTREE_DATA does not name a folder with {name}.parquet")
    return pyarrow.parquet.read_table(Path(os.environ["GPUTREE_DATA"]) / f"{name}.parquet")


def flights(n_rows: int) -> tuple[Any, Array]:
    """A pandas frame with text columns, without the two columns that give the delay away."""
    frame = real_table("flights").to_pandas().dropna(subset="arr_delay")
    frame = frame.iloc[np.random.default_rng(0).permutation(len(frame))[:n_rows]].reset_index(drop=True)
    return frame.drop(columns=["arr_delay", "arr_time", "air_time"]), frame["arr_delay"].to_numpy(np.float64)


def covertype(n_rows: int) -> tuple[Array, Array]:
    table = real_table("covertype")
    order = np.random.default_rng(0).permutation(len(table))[:n_rows]
    X = np.column_stack([column.to_numpy() for column in table.drop_columns("Cover_Type").columns])
    return X[order].astype(np.float32), table["Cover_Type"].to_numpy()[order].astype(np.int64) - 1


def adult(n_rows: int) -> tuple[Any, Array]:
    """A pandas frame with text columns."""
    frame = real_table("adult").to_pandas()
    frame = frame.iloc[np.random.default_rng(0).permutation(len(frame))[:n_rows]].reset_index(drop=True)
    return frame.drop(columns="income"), (frame["income"] == ">50K").to_numpy(np.int64)


def diamonds(n_rows: int) -> tuple[Any, Array]:
    frame = real_table("diamonds").to_pandas()
    frame = frame.iloc[np.random.default_rng(0).permutation(len(frame))[:n_rows]].reset_index(drop=True)
    return frame.drop(columns="price"), frame["price"].to_numpy(np.float64)


def claims(n_rows: int) -> tuple[Any, Array]:
    """Motor policies with an exposure in years. Each has a Poisson number of claims of gamma sizes."""
    import pandas as pd

    rng = np.random.default_rng(0)
    age, power, region = rng.integers(18, 85, n_rows), rng.gamma(9, 10, n_rows), rng.integers(0, 12, n_rows)
    exposure, density = rng.uniform(0.05, 1, n_rows), rng.lognormal(5, 1.5, n_rows)
    rate = 0.05 * (1 + 3 * (age < 26) * power / 90) * density**0.15 * rng.uniform(0.6, 1.5, 12)[region]
    costs = rng.gamma(2 * rng.poisson(rate * exposure), 400 + 3 * power)
    columns = {"age": age, "power": power, "density": density, "exposure": exposure}
    return pd.DataFrame(columns | {"region": np.array(list("ABCDEFGHIJKL"))[region]}), costs


def word_counts(n_texts: int, n_words: int) -> tuple[Any, Array]:
    """Texts of 100 words, drawn by Zipf's law. A tenth of the words lean to a class."""
    rng = np.random.default_rng(0)
    chances = 1 / np.arange(1, n_words + 1)
    words = rng.permutation(n_words)[rng.choice(n_words, (n_texts, 100), p=chances / chances.sum())]
    leanings = (rng.normal(size=n_words) * (rng.random(n_words) < 0.1))[words].sum(axis=1)
    places = np.repeat(np.arange(n_texts, dtype=np.int32), 100), words.ravel().astype(np.int32)
    counts = csr_matrix((np.ones(words.size), places), shape=(n_texts, n_words))
    return counts, (leanings + rng.normal(size=n_texts) > np.median(leanings)).astype(np.int64)


def ten_classes(n_rows: int) -> tuple[Array, Array]:
    """800 columns, of which 20 spread among the noise decide the class."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n_rows, 800), dtype=np.float32)
    scores = X[:, :400:40] + 0.5 * X[:, 400::40] + 0.3 * rng.standard_normal((n_rows, 10))
    return X, scores.argmax(axis=1)


def quantity(n_rows: int, n_features: int) -> tuple[Array, Array]:
    """With noise of heavy tails."""
    X, y = two_classes(n_rows, n_features)
    return X, y + X[:, 0] + X[:, 1] * X[:, 2] + 0.3 * np.random.default_rng(1).standard_t(3, n_rows)


def few_signals(n_rows: int, n_features: int) -> tuple[Array, Array]:
    """As in gene expression: far more columns than rows, of which one in fifty leans to a class."""
    rng = np.random.default_rng(0)
    X, y = rng.standard_normal((n_rows, n_features), dtype=np.float32), rng.integers(0, 2, n_rows)
    X[:, ::50] += 0.3 * y[:, None].astype(np.float32)
    return X, y


def letters(n_rows: int) -> tuple[Array, Array]:
    """26 classes of three shapes each, in 16 columns of whole numbers from 0 to 15."""
    rng = np.random.default_rng(0)
    shape = rng.integers(0, 78, n_rows)
    X = rng.normal(7.5, 1.8, (78, 16))[shape] + rng.normal(0, 1.5, (n_rows, 16))
    return X.round().clip(0, 15).astype(np.float32), shape % 26


def pixels(n_rows: int) -> tuple[Array, Array]:
    """scikit-learn's digits, enlarged to 28 x 28 and distorted. The class says whether one is odd."""
    from scipy.ndimage import affine_transform
    from sklearn.datasets import load_digits

    rng, digits = np.random.default_rng(0), load_digits()
    chosen, X = rng.integers(0, len(digits.target), n_rows), np.empty((n_rows, 28, 28), np.float32)
    for picture, small in zip(X, digits.images[chosen], strict=True):
        turn = np.eye(2) / 2.7 + rng.normal(0, 0.04, (2, 2))
        affine_transform(small, turn, 3.5 - turn @ rng.normal(13.5, 1, 2), output=picture, order=1)
    return (24 * X.reshape(n_rows, -1) - 70).round().clip(0, 255), digits.target[chosen] % 2


def one_hot(n_rows: int) -> tuple[Any, Array]:
    """12 columns of 400 levels each, of uneven frequency, as `OneHotEncoder` gives them."""
    rng, chances = np.random.default_rng(0), 1 / np.arange(5, 405)
    columns = rng.choice(400, (n_rows, 12), p=chances / chances.sum()) + 400 * np.arange(12)
    return _with_leanings(rng, columns, np.ones(columns.size), 4800)


def scattered(n_rows: int, n_features: int, row_entries: int, real: bool) -> tuple[Any, Array]:
    """Entries in random columns: ones, or real values."""
    rng = np.random.default_rng(0)
    columns = rng.integers(0, n_features, (n_rows, row_entries))
    return _with_leanings(
        rng, columns, rng.random(columns.size) if real else np.ones(columns.size), n_features
    )


def _with_leanings(
    rng: np.random.Generator, columns: Array, values: Array, n_features: int
) -> tuple[Any, Array]:
    starts = np.arange(0, columns.size + 1, columns.shape[1], dtype=np.int32)
    X = csr_matrix((values, columns.ravel().astype(np.int32), starts), (len(columns), n_features))
    X.sum_duplicates()
    signal = X @ rng.normal(size=n_features) + rng.normal(size=len(columns))
    return X, (signal > np.median(signal)).astype(np.int64)


def tf_idf(n_texts: int, n_words: int = 20_000) -> tuple[Any, Array]:
    from sklearn.feature_extraction.text import TfidfTransformer

    counts, y = word_counts(n_texts, n_words)
    return csr_matrix(TfidfTransformer().fit_transform(counts)), y
