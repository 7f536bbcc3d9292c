"""The model file. `docs/model-file.md` specifies the format."""

import hashlib
import json
import math
import os
import struct
import zlib
from typing import Any, NamedTuple

import numpy as np

from gputree.core.atomic_file import replacing
from gputree.core.hashing import mix
from gputree.core.losses import CUSTOM
from gputree.core.risk_sets import Hazard
from gputree.core.types import KEY, Array
from gputree.model.ensemble import ENSEMBLE_FIELDS, Ensemble
from gputree.model.ensemble_checks import check_ensemble
from gputree.model.fitted import (
    Draws,
    FittedEnsemble,
    FittedModel,
    History,
    OutOfBag,
    little_endian,
    statistics_arrays,
)
from gputree.model.schema_header import as_label, read_schema, schema_header, text_list
from gputree.model.tree import FIELD_TYPES, Tree, arrays_of, check_structure

MAGIC = b"\x89GTREE\r\n"
FORMAT_VERSION = 3
PREFIX = struct.Struct("<8sIQ")  # magic, format version, length of the header
DIGEST_BYTES = hashlib.sha256().digest_size
ARRAY_KINDS = "biufSUMm"  # never objects: they would be pointers
LINK_NAMES = ["average", "identity", "exponential", "softmax", "logistic", "sorted"]


class SavedModel(NamedTuple):
    kind: str
    parameters: dict[str, Any]
    model: FittedModel | FittedEnsemble


def write_model(
    path: str | os.PathLike[str], kind: str, parameters: dict[str, Any], model: FittedModel | FittedEnsemble
) -> None:
    link = text_classes = None
    if isinstance(model, FittedModel):
        arrays = arrays_of(model.tree)
        if model.class_rows is not None:
            arrays["class_rows"] = model.class_rows.astype(np.int32)
    else:
        arrays, link = model.ensemble.arrays, LINK_NAMES[model.ensemble.link]
        if model.out_of_bag:
            arrays |= {"oob_score": np.array([model.out_of_bag.score]), "oob": model.out_of_bag.predictions}
        if model.history:
            arrays |= model.history._asdict()
        if model.hazard:
            arrays |= model.hazard._asdict()
    if model.classes is not None and model.classes.dtype == object:
        text_classes = model.classes.tolist()
    elif model.classes is not None:
        arrays["classes"] = model.classes
    arrays = {
        name: little_endian(array) for name, array in (arrays | statistics_arrays(model.schema)).items()
    }
    header = {
        "kind": kind,
        "parameters": {name: _to_json(value) for name, value in parameters.items()},
        "backend": model.backend,
        "link": link,
        **schema_header(model.schema),
        "step": getattr(model, "step", None),
        "oob_baseline": getattr(getattr(model, "out_of_bag", None), "baseline", None),
        "draws": getattr(model, "draws", None),
        "chosen": getattr(model, "chosen", None),
        "text_classes": text_classes,
        "arrays": [[name, array.dtype.str, array.shape] for name, array in arrays.items()],
    }
    encoded = json.dumps(header, default=str).encode()
    payload = zlib.compress(b"".join(array.tobytes() for array in arrays.values()), level=1)
    content = PREFIX.pack(MAGIC, FORMAT_VERSION, len(encoded)) + encoded + payload
    with replacing(path) as stream:
        stream.write(content)
        stream.write(hashlib.sha256(content).digest())


def read_model(path: str | os.PathLike[str]) -> SavedModel:
    with open(path, "rb") as stream:
        content = stream.read(len(MAGIC))
        if not content or not MAGIC.startswith(content):
            raise ValueError(f"{os.fspath(path)!r} is not a gputree model file.")
        content += stream.read()
    body, digest = content[:-DIGEST_BYTES], content[-DIGEST_BYTES:]
    if len(body) < PREFIX.size or hashlib.sha256(body).digest() != digest:
        raise damaged(path, "it was cut short or altered, so its checksum does not match")
    _, version, header_bytes = PREFIX.unpack_from(body)
    if version > FORMAT_VERSION:
        raise ValueError(
            f"{os.fspath(path)!r} has format version {version}, and this gputree reads versions up to "
            f"{FORMAT_VERSION}. Upgrade gputree to open it."
        )
    header_end = PREFIX.size + header_bytes
    try:
        header = json.loads(body[PREFIX.size : header_end])
        return _decode(_up_to_date(header, version), body[header_end:])
    except (
        ValueError,
        TypeError,
        LookupError,
        AttributeError,
        OverflowError,
        RecursionError,
        zlib.error,
    ) as error:
        raise damaged(path, str(error)) from error


def damaged(path: str | os.PathLike[str], reason: str) -> ValueError:
    return ValueError(f"The model file {os.fspath(path)!r} is damaged: {reason}.")


def _up_to_date(header: dict[str, Any], version: int) -> dict[str, Any]:
    """The header of an older file as today's code would have written it. `read_schema` does its own part."""
    if version == FORMAT_VERSION:
        return header
    parameters = header["parameters"]
    if header["kind"] == "tree_classifier":
        parameters.setdefault("pruning_loss", "error")
    if parameters.get("n_iter_no_change") and not parameters.get("early_stopping"):
        parameters["n_iter_no_change"] = "auto"  # it had no effect
    seed = np.array([parameters.get("random_state") or 0], KEY)
    key, n_rows, _ = header.get("draws") or (mix(seed).item(), 0, None)
    header["draws"] = key, n_rows, None, None  # without a digest, no row is known to be unseen
    if header.get("has_offset") and (scores := header.get("holdout_scores")):
        # Their baselines lack the offset, and so do the usual ones of the ranks and of R².
        header["holdout_scores"] = {
            name: score
            for name, score in scores.items()
            if not name.startswith("baseline_") and name not in ("auc", "ks", "r2")
        }
    return header


def _decode(header: dict[str, Any], payload: bytes) -> SavedModel:
    arrays = _decode_arrays(header["arrays"], payload)
    classes = arrays.pop("classes", None)
    if header["text_classes"] is not None:
        given = header["text_classes"]
        classes = np.array(given if all(type(own) is int for own in given) else text_list(given), object)
    if classes is not None and (classes.ndim != 1 or not len(classes)):
        raise ValueError("its classes are not a list")
    schema = read_schema(header, arrays)
    category_counts = (
        np.array([own.n_bins + 1 for own in schema.features])[schema.owners] * schema.has_subsets
    )
    n_columns = len(schema.outputs.names) if schema.outputs else 1 if classes is None else len(classes)
    sizes = category_counts, n_columns
    common = schema, classes, str(header["backend"])
    model: FittedModel | FittedEnsemble
    if header.get("link") is None:
        class_rows = arrays.pop("class_rows", None)
        _check_types(arrays, FIELD_TYPES)
        model = FittedModel(Tree(**arrays), *common, class_rows, header.get("step") and str(header["step"]))
        check_structure(model.tree, *sizes)
        if class_rows is not None and class_rows.shape != (model.tree.node_count, sizes[1]):
            raise ValueError("its array 'class_rows' has the wrong shape")
    else:
        out_of_bag, history = (
            _decode_out_of_bag(arrays, sizes[1], header.get("oob_baseline")),
            _decode_history(arrays),
        )
        hazard = _decode_hazard(arrays)
        _check_types(
            arrays, {name: dtype for name, (dtype, _) in ENSEMBLE_FIELDS.items()} | {"baseline": float}
        )
        model = FittedEnsemble(
            Ensemble(**arrays, link=LINK_NAMES.index(header["link"])),
            *common,
            _decode_draws(*header["draws"]),
            out_of_bag,
            history,
            dict(header.get("chosen") or {}),
            hazard,
        )
        check_ensemble(model.ensemble, *sizes)
    parameters = {name: _from_json(value) for name, value in header["parameters"].items()}
    return SavedModel(str(header["kind"]), parameters, model)


def _check_types(arrays: dict[str, Array], types: dict[str, Any]) -> None:
    if {name: array.dtype for name, array in arrays.items()} != types:
        raise ValueError("it does not hold the arrays of its kind of model")


def _decode_out_of_bag(arrays: dict[str, Array], n_columns: int, baseline: Any) -> OutOfBag | None:
    if "oob" not in arrays:
        return None
    return OutOfBag(
        float(arrays.pop("oob_score").item()),
        arrays.pop("oob").reshape(-1, n_columns),
        baseline and float(baseline),
    )


def _decode_history(arrays: dict[str, Array]) -> History | None:
    if "train_score" not in arrays:
        return None
    return History(*(arrays.pop(name).astype(np.float64).ravel() for name in History._fields))


def _decode_hazard(arrays: dict[str, Array]) -> Hazard | None:
    if "event_times" not in arrays:
        return None
    hazard = Hazard(*(arrays.pop(name).astype(np.float64).ravel() for name in Hazard._fields))
    if not (np.isfinite(both := np.stack(hazard)).all() and (np.diff(both, prepend=0) >= 0).all()):
        raise ValueError("its hazard does not rise with time")
    return hazard


def _decode_draws(key: Any, n_rows: Any, share: Any, digest: Any) -> Draws:
    return Draws(int(KEY(key)), int(n_rows), share and float(share), digest and int(KEY(digest)))


def _decode_arrays(listed: list[Any], payload: bytes) -> dict[str, Array]:
    layout = [(name, np.dtype(dtype), tuple(shape)) for name, dtype, shape in listed]
    if any(dtype.kind not in ARRAY_KINDS or min(shape) < 0 for _, dtype, shape in layout):
        raise ValueError("an array has an impossible type or shape")
    n_bytes = sum(dtype.itemsize * math.prod(shape) for _, dtype, shape in layout)
    raw = zlib.decompressobj().decompress(payload, n_bytes + 1)
    if len(raw) != n_bytes:
        raise ValueError("its arrays do not have the stated size")
    arrays, offset = {}, 0
    for name, dtype, shape in layout:
        array = np.frombuffer(raw, dtype, math.prod(shape), offset)
        arrays[name] = array.reshape(shape).astype(dtype.newbyteorder("="))
        offset += array.nbytes
    return arrays


def _to_json(value: Any) -> Any:
    if isinstance(value, dict):  # JSON would turn its keys into text
        return {"items": [[_to_json(key), _to_json(item)] for key, item in value.items()]}
    if callable(value):  # a file holds no code
        return CUSTOM
    if isinstance(value, set | frozenset):
        value = sorted(value, key=str)
    if isinstance(value, list | tuple) or np.ndim(value):
        return [_to_json(item) for item in value]
    if isinstance(value, np.random.RandomState):  # it has moved on since the fit
        return None
    return value.item() if isinstance(value, np.generic) else value


def _from_json(value: Any) -> Any:
    return {as_label(key): item for key, item in value["items"]} if isinstance(value, dict) else value
