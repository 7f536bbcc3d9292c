"""Fixtures that run an exported model in each database and in onnxruntime."""

from contextlib import contextmanager

import numpy as np
import pyarrow as pa
import pytest
from sklearn.base import is_classifier

import gputree
from gputree.data.schema import Kind
from gputree.export.deployed import deployed
from tests import databases

ENGINES = ["duckdb", "sqlite", "postgres", "onnx"]


@pytest.fixture(scope="session")
def postgres():
    with databases.postgres_server() as folder:
        yield folder


def run_onnx(model, table):
    exported = gputree.export_onnx(model)
    pytest.importorskip("onnx").checker.check_model(exported, full_check=True)
    session = pytest.importorskip("onnxruntime").InferenceSession(exported.SerializeToString())

    def as_input(cells, feature):
        if feature.kind == Kind.INSTANT:  # which may be ISO text
            cells = cells.cast(pa.timestamp("us", "UTC"))
        if pa.types.is_string(cells.type) or pa.types.is_large_string(cells.type):
            return cells.fill_null("(missing)").to_numpy()
        if pa.types.is_temporal(cells.type):
            cells = cells.cast(pa.int32() if pa.types.is_date(cells.type) else pa.int64())
        return cells.cast(pa.float64(), safe=False).to_numpy()

    schema = deployed(model).members[0].parts.schema
    feeds = {
        name: as_input(table[name], own) for name, own in zip(schema.names, schema.features, strict=True)
    }
    if [given.name for given in session.get_inputs()] == ["X"]:
        feeds = {"X": np.column_stack(list(feeds.values()))}
    *predicted, leaves = session.run(None, feeds)
    return leaves, *predicted


@pytest.fixture(params=ENGINES)
def engine(request):
    """Loads a table, and yields a function from a model to its leaves, predictions and any probabilities."""
    name = request.param
    server = [request.getfixturevalue("postgres")] if name == "postgres" else []

    @contextmanager
    def loaded(table):
        if name == "onnx":
            yield lambda model: run_onnx(model, table)
            return
        with getattr(databases, f"in_{name}")(
            table.append_column("row", [np.arange(len(table))]), *server
        ) as run:

            def run_sql(model):
                found = run(gputree.export_sql(model, databases.TABLE, name, keep=["row"], leaves=True))
                order = np.argsort(found["row"])

                def matrix(start):
                    return np.array([found[key] for key in found if key.startswith(start)]).T[order]

                shares = [matrix("probability_")] if is_classifier(model) else []
                predictions = matrix("prediction")
                return matrix("leaf_"), predictions[:, 0] if "prediction" in found else predictions, *shares

            yield run_sql

    loaded.name = name
    return loaded
