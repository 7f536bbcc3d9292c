"""The files of a folder or glob, and the columns that their folders' names stand for."""

import errno
import glob
import os
import re
from pathlib import Path
from urllib.parse import unquote

import pyarrow as pa

from gputree.files.formats import STANDARD_INPUT

HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


def find_files(path: Path) -> list[Path]:
    """A file or stream, or those of a folder or glob, with part.2 before part.10."""
    if path == STANDARD_INPUT or (path.exists() and not path.is_dir()):
        return [path]
    pattern = f"{glob.escape(str(path))}/**" if path.is_dir() else str(path)
    # Spark and others leave files such as _SUCCESS, which count only if they are asked for.
    asked = [name for name in path.parts if name.startswith("_")]
    found = [
        own
        for own in map(Path, glob.glob(pattern, recursive=True))
        if own.is_file() and sum(name.startswith("_") for name in own.parts) == len(asked)
    ]
    if not found:
        raise FileNotFoundError(errno.ENOENT, "No such file, and no file matches it", str(path))
    return sorted(found, key=lambda own: [_with_numbers(name) for name in own.parts])


def folder_columns(paths: list[Path]) -> dict[str, pa.Array]:
    """A value for each file, from folders like year=2020 below the one that holds them all."""
    root = os.path.commonpath([path.parent.absolute() for path in paths])
    named = [
        {
            unquote(key): unquote(value)
            for key, value in re.findall(
                r"([^/=]+)=([^/]*)", path.parent.absolute().relative_to(root).as_posix()
            )
        }
        for path in paths
    ]
    columns = {}
    for key in dict.fromkeys(key for own in named for key in own):
        values = [None if (value := own.get(key)) == HIVE_NULL else value for own in named]
        are_whole = all(re.fullmatch(r"0|-?[1-9][0-9]{0,14}", value) for value in values if value is not None)
        columns[key] = pa.array(values, pa.string()).cast(pa.int64() if are_whole else pa.string())
    return columns


def _with_numbers(name: str) -> tuple[list[str | int], str]:
    return [
        int(piece) if index % 2 else piece for index, piece in enumerate(re.split(r"([0-9]+)", name))
    ], name
