"""Saved models open whole, and no damaged file gets past `load`."""

import hashlib
import json
import pickle
import zlib
from dataclasses import replace
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from sklearn.exceptions import NotFittedError

import gputree
from gputree import (
    DecisionTreeClassifier,
    DecisionTreeRegressor,
    ExtraTreesRegressor,
    GradientBoostingClassifier,
    GradientBoostingRegressor,
    RandomForestClassifier,
)
from gputree.core.atomic_file import replacing
from gputree.model.file import FORMAT_VERSION, MAGIC, PREFIX
from tests.support import noisy_table

SAMPLES = Path(__file__).with_name("model_files")
X, SIGNAL = noisy_table(300, 3)
FRAME = pd.DataFrame(X, columns=["a", "b", "c"])


@pytest.fixture
def saved(tmp_path):
    DecisionTreeClassifier(max_depth=2).fit(FRAME, SIGNAL > 0).save(tmp_path / "model.gtree")
    return tmp_path / "model.gtree"


def last_tree(model):
    return model.estimators_[(-1,) * len(model.estimators_.shape)] if hasattr(model, "estimators_") else model


def rewrite(path, version=FORMAT_VERSION, edit_payload=lambda payload: payload, **header_changes):
    """Change a file and mend its checksum."""
    content = path.read_bytes()[:-32]
    header_end = PREFIX.size + PREFIX.unpack_from(content)[2]
    header = json.dumps(json.loads(content[PREFIX.size : header_end]) | header_changes).encode()
    content = PREFIX.pack(MAGIC, version, len(header)) + header + edit_payload(content[header_end:])
    path.write_bytes(content + hashlib.sha256(content).digest())


@pytest.mark.parametrize(
    ("model", "y"),
    [
        (DecisionTreeRegressor(max_leaf_nodes=np.int64(9), max_features=0.7, random_state=3), SIGNAL),
        (
            DecisionTreeClassifier(criterion="entropy", class_weight={np.int64(1): 2.5, 0: 1}),
            (SIGNAL > 0) * 1,
        ),
        (DecisionTreeClassifier(class_weight={"é": 2}), np.where(SIGNAL > 0, "é", "no")),
        (
            DecisionTreeRegressor(
                categorical_features=["b"], multiway=True, monotonic_cst={"a": 1}, pruning="cv"
            ),
            SIGNAL,
        ),
        (
            RandomForestClassifier(n_estimators=30, oob_score=True, class_weight="balanced_subsample"),
            SIGNAL > 0,
        ),
        (
            ExtraTreesRegressor(n_estimators=30, oob_score=True, bootstrap=True, categorical_features=["b"]),
            SIGNAL,
        ),
        (
            GradientBoostingClassifier(early_stopping=True),
            np.array(["x", "y", "z"], object)[np.digitize(SIGNAL, [-1, 1])],
        ),
        (GradientBoostingRegressor(n_estimators=3, loss="poisson"), np.abs(SIGNAL)),
    ],
)
def test_save_and_pickle_keep_everything(model, y, tmp_path):
    model.fit(FRAME, y).save(str(tmp_path / "model"))
    for copy in (gputree.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        assert (type(copy), copy.get_params(), copy.fingerprint()) == (
            type(model),
            model.get_params(),
            model.fingerprint(),
        )
        assert np.array_equal(copy.predict(FRAME[["c", "b", "a"]]), model.predict(FRAME))
        assert np.array_equal(copy.feature_importances_, model.feature_importances_)
        assert gputree.export_text(last_tree(copy)) == gputree.export_text(last_tree(model))
        for name in (name for name in vars(model) if name.endswith("_") and name != "tree_"):
            np.testing.assert_array_equal(getattr(copy, name), getattr(model, name))


@pytest.mark.parametrize("sample", sorted(SAMPLES.glob("*.gtree")), ids=lambda path: path.stem)
def test_files_of_every_format_version_open(sample):
    expected = json.loads(sample.with_suffix(".json").read_text())
    model = gputree.load(sample)
    assert model.fingerprint() == expected["fingerprint"]
    offset = {"offset": expected["offset"]} if "offset" in expected else {}
    assert model.predict(pd.DataFrame(expected["X"]), **offset).tolist() == expected["prediction"]
    assert list(getattr(model, "validation_score_", [])) == expected.get("validation_score", [])
    assert last_tree(model).tree_.n_node_samples.tolist() == expected["n_node_samples"]


def test_the_sample_from_a_file_keeps_its_reading(tmp_path):
    (tmp_path / "later.csv").write_text("x;c\n1.250;a\n-99,9;a\n;a\n")
    predicted = gputree.load(SAMPLES / "v2-from-file.gtree").predict(gputree.scan(tmp_path / "later.csv"))
    assert predicted.tolist() == [3, 4, 4]


def test_there_is_a_sample_of_every_format_version():
    versions = {PREFIX.unpack_from(path.read_bytes())[1] for path in SAMPLES.glob("*.gtree")}
    assert versions == set(range(1, FORMAT_VERSION + 1))


def test_every_truncation_and_every_changed_byte_is_refused(saved):
    content = saved.read_bytes()
    for position in range(len(content)):
        changed = content[:position] + bytes([content[position] ^ 1]) + content[position + 1 :]
        for damaged in (content[:position], changed):
            saved.write_bytes(damaged)
            with pytest.raises(ValueError, match=r"is damaged|not a gputree model"):
                gputree.load(saved)


def test_a_newer_file_asks_for_an_upgrade(saved):
    rewrite(saved, version=FORMAT_VERSION + 1)
    with pytest.raises(ValueError, match="Upgrade gputree"):
        gputree.load(saved)


def test_a_pickle_is_not_opened(saved):
    saved.write_bytes(pickle.dumps(gputree.load(saved)))
    with pytest.raises(ValueError, match="not a gputree model"):
        gputree.load(saved)


@pytest.mark.parametrize(
    "changes",
    [
        {"kind": "forest"},
        {"kind": "tree_regressor"},
        {"kind": "forest_classifier"},
        {"link": "average"},
        {"features": []},
        {"features": [["number"]], "feature_names": None},
        {"features": [["colour"]] * 3},
        {"features": [["category", ["a"], [0]]] * 3},
        {"features": [["category", ["a"], [0, 1]]] * 3},
        {"features": [["category", ["a"], [255]]] * 3},
        {"feature_names": ["a", "b"]},
        {"feature_names": ["a", "b", "a"]},
        {"labels": [1, 2, 1]},
        {"labels": [1, 2, {}]},
        {"level_types": [[0, "text", False, None]]},
        {"source": {"form": ",", "flags": {}, "readings": {"a": [".", None, {"number": ["x"]}]}}},
        {"feature_names": [1, 2, 3]},
        {"parameters": {"n_jobs": "many"}},
        {"parameters": {"colour": 1}},
        {"parameters": None},
        {"arrays": []},
        {"arrays": [["feature", "O", [1]]]},
        {"arrays": [["feature", "<i4", [10**18]]]},
        {"arrays": [["feature", "<i4", [-1]]]},
        {"text_classes": ["only one"]},
        {"edit_payload": lambda payload: payload[:20]},
        {"edit_payload": lambda payload: zlib.compress(bytes(10**7))},
    ],
)
def test_a_wrong_header_is_refused_despite_its_checksum(saved, changes):
    rewrite(saved, **changes)
    with pytest.raises(ValueError, match="is damaged"):
        gputree.load(saved)


@pytest.mark.parametrize("field", ["children_left", "children_right", "missing_child", "feature"])
@pytest.mark.parametrize("value", [-7, -1, 7, 2**31 - 1])
def test_a_wrong_index_is_refused_despite_its_checksum(saved, field, value):
    model = gputree.load(saved)
    indices = getattr(model.tree_, field).copy()
    indices[1] = value
    model.tree_ = replace(model.tree_, **{field: indices})
    model.save(saved)
    with pytest.raises(ValueError, match="is damaged"):
        gputree.load(saved)


@pytest.mark.parametrize(
    ("field", "value"), [("category_branch", 9), ("category_count", 2), ("category_count", -4)]
)
def test_a_wrong_table_of_branches_is_refused(tmp_path, field, value):
    model = DecisionTreeClassifier(multiway=True).fit(pd.DataFrame({"x": list("abc")}), [0, 1, 2])
    entries = getattr(model.tree_, field).copy()
    entries[0] = value
    model.tree_ = replace(model.tree_, **{field: entries})
    model.save(tmp_path / "model.gtree")
    with pytest.raises(ValueError, match="is damaged"):
        gputree.load(tmp_path / "model.gtree")


@pytest.mark.parametrize(
    "field",
    [
        "node_count",
        "feature",
        "missing_branch",
        "category_count",
        "category_branch",
        "entry_count",
        "entry_column",
    ],
)
def test_no_wrong_index_of_an_ensemble_gets_past_load(tmp_path, field):
    model = RandomForestClassifier(n_estimators=3, max_depth=3, categorical_features=["b"], random_state=0)
    whole = model.fit(FRAME, SIGNAL > 0)._model
    for value in (-2, -1, 100):
        entries = getattr(whole.ensemble, field).copy()
        entries[0] = np.array(value).astype(entries.dtype)
        model._model = whole._replace(ensemble=replace(whole.ensemble, **{field: entries}))
        model.save(tmp_path / "model.gtree")
        with pytest.raises(ValueError, match="is damaged"):
            gputree.load(tmp_path / "model.gtree")


def test_a_failed_save_leaves_the_old_file_and_nothing_else(saved):
    content = saved.read_bytes()
    model = DecisionTreeRegressor().fit(X, SIGNAL)
    with (
        mock.patch("os.fsync", side_effect=OSError(28, "No space left")),
        pytest.raises(OSError, match=r"model\.gtree"),
    ):
        model.save(saved)
    with pytest.raises(NotFittedError):
        DecisionTreeRegressor().save(saved)
    assert (saved.read_bytes(), list(saved.parent.iterdir())) == (content, [saved])


def test_a_failed_save_names_the_file_that_failed(saved, tmp_path):
    with pytest.raises(NotADirectoryError) as raised:
        gputree.load(saved).save(saved / "model.gtree")
    assert raised.value.filename == str(saved / "model.gtree")
    with pytest.raises(FileNotFoundError, match=r"input\.csv"), replacing(tmp_path / "output.csv"):
        (tmp_path / "input.csv").read_text()
