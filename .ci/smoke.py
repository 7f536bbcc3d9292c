"""The installed wheel does each kind of job. Run it in an empty folder, outside the checkout."""

import csv
from importlib.metadata import packages_distributions
from importlib.resources import files
from pathlib import Path

import dask.array
import numpy as np
import scipy.sparse
from distributed import Client

import gputree
from gputree.backends.cuda.program import table_program
from gputree.cli.app import app

assert "site-packages" in gputree.__file__
assert "site-packages" in str(files("gputree.kernels"))
# MLflow writes this name into a model's requirements.
assert packages_distributions()["gputree"] == ["gputree-learn"]
assert "bin_cells" in table_program().kernels

Path("first.csv").write_text(
    "price;town;day;y\n1.250;Köln;31.12.2024;a\n2,5;Ulm;01.02.2024;b\n-99,9;Ulm;01.01.2024;a\n", "cp1252"
)
Path("later.csv").write_text("y,town,price,day\na,Köln,1250,2024-12-31\nb,Ulm,2.5,2024-02-01\n", "utf-8")
for command in (
    "train first.csv --target y --na-value -99,9 --categorical town --pruning none --backend cpu"
    " -o model.gtree",
    "predict model.gtree later.csv --keep town --keep price --keep day --proba -o later.parquet",
    "predict model.gtree later.parquet -o predicted.csv",
    "evaluate model.gtree later.csv",
    "explain model.gtree later.csv --row 1 -o path.png",
    "show model.gtree -o report.html",
    "export model.gtree -o query.sql",
    "export model.gtree -o model.onnx",
    "train --help",
    "demo --rows 1000",
):
    app(command.split(), standalone_mode=False)

with open("predicted.csv") as predicted:
    assert [row["prediction"] for row in csv.DictReader(predicted)] == ["a", "b"]
booster = gputree.GradientBoostingClassifier(n_estimators=40, min_samples_leaf=1, backend="numpy")
booster.fit(gputree.scan("first.csv", "y", na_value="-99,9"))
assert booster.predict(gputree.scan("later.csv")).tolist() == ["a", "b"]

X = np.random.default_rng(0).normal(size=(2000, 3))
# The CPU's kernels use private parts of Numba.
sparse, y = scipy.sparse.random(2000, 60, 0.05, "csr", random_state=0), X.sum(axis=1) > 0
booster = gputree.GradientBoostingClassifier(n_estimators=20, max_leaf_nodes=9, scoring="roc_auc")
for table in (X, sparse):
    on_cpu, on_numpy = (
        booster.set_params(backend=name).fit(table, y, X_val=table, y_val=y).predict_proba(table)
        for name in ("cpu", "numpy")
    )
    assert np.array_equal(on_cpu, on_numpy)

tree = gputree.DecisionTreeRegressor(max_depth=4, backend="numpy")
with Client(
    n_workers=2,
    processes=False,
    dashboard_address=None,
    scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
):
    on_cluster = tree.fit(dask.array.from_array(X, (500, 3)), X.sum(axis=1)).fingerprint()
assert on_cluster == tree.fit(X, X.sum(axis=1)).fingerprint()
