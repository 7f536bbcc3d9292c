"""The schema's keys in the header of a model file."""

from collections.abc import Hashable
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from gputree.core.types import BIN, MAX_BINS
from gputree.data.schema import Feature, Kind, LevelType, Reading, Schema, Source
from gputree.model.fitted import described


def schema_header(schema: Schema) -> dict[str, Any]:
    return {
        "features": [described(feature) for feature in schema.features],
        "feature_names": schema.names,
        "labels": schema.labels,
        "target": schema.target,
        "na_values": schema.na_values,
        "source": schema.source and asdict(schema.source),
        "has_offset": schema.has_offset,
        "offset": schema.offset,
        "weight": schema.weight,
        "holdout": schema.holdout,
        "holdout_scores": schema.holdout_scores,
        "ordered_categories": [index for index, own in enumerate(schema.features) if own.is_ordered],
        "level_types": [
            [index, own.level_type, own.has_gaps, own.order]
            for index, own in enumerate(schema.features)
            if own.level_type
        ],
    }


def read_schema(header: dict[str, Any]) -> Schema:
    features = [_feature(*feature) for feature in header["features"]]
    if not features:
        raise ValueError("it has no features")
    for index in header.get("ordered_categories", []):
        features[index] = replace(_categorical(features[index]), is_ordered=True)
    for index, level_type, has_gaps, order in header.get("level_types", []):
        features[index] = replace(
            _categorical(features[index]),
            level_type=LevelType(level_type),
            has_gaps=bool(has_gaps),
            order=order and tuple(order),
        )
    names, labels = header["feature_names"], header.get("labels")
    scores = header.get("holdout_scores")
    schema = Schema(
        features,
        None if names is None else _one_each(text_list(names), features),
        None if labels is None else _one_each(list(map(as_label, labels)), features),
        na_values=tuple(text_list(header.get("na_values", []))),
        source=None,
        holdout_scores=scores and {name: None if own is None else float(own) for name, own in scores.items()},
        has_offset=bool(header.get("has_offset")),
        holdout=float(header.get("holdout") or 0),
        **{key: str(header[key]) for key in ("target", "offset", "weight") if header.get(key) is not None},
    )
    return schema.with_source(header.get("source") and _source(**header["source"]))


def as_label(value: Any) -> Hashable:
    """JSON has turned tuples into lists."""
    return tuple(map(as_label, value)) if isinstance(value, list) else value


def text_list(values: Any) -> list[str]:
    if not isinstance(values, list) or not all(isinstance(value, str) for value in values):
        raise ValueError("a list of names holds something other than text")
    return values


def _one_each(keys: list[Any], features: list[Feature]) -> list[Any]:
    if not len(features) == len(keys) == len(set(keys)):
        raise ValueError("its features do not have one name each, and each another")
    return keys


def _categorical(feature: Feature) -> Feature:
    if feature.kind != Kind.CATEGORY:
        raise ValueError("its features are not described properly")
    return feature


def _feature(kind: str, levels: Any = None, bins: Any = None) -> Feature:
    if Kind(kind) != Kind.CATEGORY:
        return Feature(Kind(kind))
    is_text = not levels or isinstance(levels[0], str)
    levels = np.array(text_list(levels), object) if is_text else np.array(levels)
    feature = Feature(Kind.CATEGORY, levels, np.array(bins, BIN))
    if (
        np.shape(bins) != (len(levels),)
        or levels.ndim != 1
        or feature.n_bins > MAX_BINS
        or not (is_text or levels.dtype.kind in "if")
    ):
        raise ValueError("a feature's categories are not described properly")
    return feature


def _source(form: str | None, flags: dict[str, Any], readings: dict[str, Any]) -> Source:
    decoded = {
        name: Reading(spelling, shape, {Kind(kind): list(map(float, own)) for kind, own in markers.items()})
        for name, (spelling, shape, markers) in readings.items()
    }
    return Source(form, dict(flags), decoded)
