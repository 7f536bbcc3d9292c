"""The schema's keys in the header of a model file. What an older file lacks is filled in here."""

import math
import re
import sys
from collections.abc import Hashable
from contextlib import suppress
from dataclasses import asdict, replace
from typing import Any

import numpy as np
import pyarrow as pa

from gputree.core.types import BIN, MAX_BINS, Array
from gputree.data.columns import quantities
from gputree.data.outputs import OutputKind, Outputs
from gputree.data.schema import Feature, Kind, LevelType, Reading, Schema, Source
from gputree.data.texts import iso_moments
from gputree.model.fitted import described

COLUMN_KEYS = ("target", "offset", "weight", "groups", "event")


def schema_header(schema: Schema) -> dict[str, Any]:
    return {
        "features": [described(feature) for feature in schema.features],
        "feature_names": schema.names,
        "labels": schema.labels,
        "target": schema.target,
        "outputs": schema.outputs,
        "na_values": schema.na_values,
        "source": asdict(schema.source),
        "has_offset": schema.has_offset,
        "offset": schema.offset,
        "weight": schema.weight,
        "groups": schema.groups,
        "event": schema.event,
        "holdout": schema.holdout,
        "holdout_scores": schema.holdout_scores,
        "ordered_categories": [index for index, own in enumerate(schema.features) if own.is_ordered],
        "level_types": [
            [index, own.level_type, own.has_gaps, own.order]
            for index, own in enumerate(schema.features)
            if own.kind == Kind.CATEGORY
        ],
        "left_out": [index for index, own in enumerate(schema.features) if own.is_left_out],
    }


def read_schema(header: dict[str, Any], arrays: dict[str, Array]) -> Schema:
    """The features' statistics are taken out of the arrays."""
    features = [
        _feature(arrays.pop(f"statistics_{index}", None), *feature)
        for index, feature in enumerate(header["features"])
    ]
    if not features:
        raise ValueError("it has no features")
    typed = {index for index, *_ in header.get("level_types", [])}
    features = [own if index in typed else _with_nearest_decimals(own) for index, own in enumerate(features)]
    for index in header.get("ordered_categories", []):
        features[index] = replace(_categorical(features[index]), is_ordered=True)
    for index, level_type, has_gaps, order in header.get("level_types", []):
        features[index] = replace(
            _categorical(features[index]),
            level_type=LevelType(level_type),
            has_gaps=bool(has_gaps),
            order=order and tuple(order),
        )
    for index in header.get("left_out", []):
        features[index] = replace(_categorical(features[index]), is_left_out=True)
    names, labels = header["feature_names"], header.get("labels")
    scores = header.get("holdout_scores")
    schema = Schema(
        features,
        None if names is None else _one_each(text_list(names), features),
        None if labels is None else _one_each(list(map(as_label, labels)), features),
        na_values=tuple(text_list(header.get("na_values", []))),
        source=Source(),
        holdout_scores=scores and {name: None if own is None else float(own) for name, own in scores.items()},
        has_offset=bool(header.get("has_offset")),
        outputs=_outputs(*header["outputs"]) if header.get("outputs") else None,
        holdout=float(header.get("holdout") or 0),
        **{key: str(header[key]) for key in COLUMN_KEYS if header.get(key) is not None},
    )
    return schema.with_source(
        _source(**header["source"]) if header.get("source") else _implied_source(schema)
    )


def as_label(value: Any) -> Hashable:
    """JSON has turned tuples into lists."""
    return tuple(map(as_label, value)) if isinstance(value, list) else value


def text_list(values: Any) -> list[str]:
    if not isinstance(values, list) or not all(isinstance(value, str) for value in values):
        raise ValueError("a list of names holds something other than text")
    return values


def _outputs(kind: str, names: Any, answers: Any, answer_type: str) -> Outputs:
    outputs = Outputs(OutputKind(kind), tuple(text_list(names)), tuple(answers), answer_type)
    if not names or getattr(outputs.classes, "shape", None) != ((2,) if kind == OutputKind.LABELS else None):
        raise ValueError("its outputs are not described properly")
    return outputs


def _one_each(keys: list[Any], features: list[Feature]) -> list[Any]:
    if not len(features) == len(keys) == len(set(keys)):
        raise ValueError("its features do not have one name each, and each another")
    return keys


def _categorical(feature: Feature) -> Feature:
    if feature.kind != Kind.CATEGORY:
        raise ValueError("its features are not described properly")
    return feature


def _feature(statistics: Array | None, kind: str, levels: Any = None, bins: Any = None) -> Feature:
    if Kind(kind) != Kind.CATEGORY and statistics is None:
        return Feature(Kind(kind))
    is_text = not levels or isinstance(levels[0], str)
    levels = np.array(text_list(levels), object) if is_text else np.array(levels)
    if statistics is None:
        feature = Feature(Kind.CATEGORY, levels, np.array(bins, BIN))
        is_proper = np.shape(bins) == (len(levels),) and feature.n_bins <= MAX_BINS
    else:
        feature = _categorical(Feature(Kind(kind), levels, statistics=statistics)).with_a_bin_for_each_level()
        has_shape = statistics.ndim == 2 and len(statistics) == len(levels) + 1 and statistics.shape[1] > 1
        is_proper = has_shape and statistics.dtype == np.float32 and bool(np.isfinite(statistics).all())
    if not (is_proper and levels.ndim == 1 and (is_text or levels.dtype.kind in "if")):
        raise ValueError("a feature's categories are not described properly")
    # Until `level_types` says more. Whether training had gaps cannot be told from the levels.
    return replace(feature, level_type=_implied_type(levels), has_gaps=True)


def _with_nearest_decimals(feature: Feature) -> Feature:
    """Decimals were once cast to a float that may lie next to the nearest. That one joins the same bin."""
    levels = feature.levels
    if levels is None or feature.bins is None or levels.dtype.kind != "f":
        return feature
    nearest = np.array([float(f"{level:.{sys.float_info.dig}g}") for level in levels.tolist()])
    is_next = np.nextafter(levels, nearest) == nearest
    both, first = np.unique(np.append(levels, nearest[is_next]), return_index=True)
    return replace(feature, levels=both, bins=np.append(feature.bins, feature.bins[is_next])[first])


def _implied_type(levels: Any) -> LevelType:
    """Text also matches booleans, intervals and dates that are spelled so."""
    if levels.dtype != object:
        return LevelType.INTEGER if levels.dtype.kind == "i" else LevelType.FLOAT64
    return LevelType.DIGITS if all(re.fullmatch("-?[0-9]+", own) for own in levels) else LevelType.TEXT


def _implied_source(schema: Schema) -> Source:
    """The markers become values in every column, unless their spelling has two readings, as 9.999 has."""
    markers: dict[str, list[float]] = {}
    for text in map(str.strip, schema.na_values):
        with suppress(ValueError):
            number = float(text.replace(",", "."))
            if math.isfinite(number) and not re.fullmatch(r"[+-]?[1-9]\d{0,2}[.,]\d{3}", text):
                markers.setdefault(Kind.NUMBER, []).append(number)
        for kind in (Kind.DATETIME, Kind.INSTANT, Kind.TIME):
            if (moment := iso_moments(pa.array([text]), kind)) is not None:
                markers.setdefault(kind, []).append(float(quantities(moment).values[0]))
    return Source(
        readings=dict.fromkeys(schema.display_names if markers else (), Reading(None, None, markers))
    )


def _source(form: str | None, flags: dict[str, Any], readings: dict[str, Any]) -> Source:
    decoded = {
        name: Reading(spelling, shape, {Kind(kind): list(map(float, own)) for kind, own in markers.items()})
        for name, (spelling, shape, markers) in readings.items()
    }
    return Source(form, dict(flags), decoded)
