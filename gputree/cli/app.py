"""The entry point. A command's work is imported when it runs, which keeps `--help` quick."""

import atexit
import errno
import gc
import inspect
import io
import os
import sys
import warnings
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Annotated, Any

import typer

from gputree import __version__
from gputree.cli.commands import MODULES, Group
from gputree.core.call_stack import with_room_for_frames
from gputree.data import UnseenLevels

app = typer.Typer(
    help="Train decision trees on large tables, on a GPU or CPU.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


@app.callback(invoke_without_command=True)
def _options(version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False) -> None:
    if version:
        print(f"gputree {__version__}")
        raise typer.Exit


def notice(message: str) -> None:
    print(message, file=sys.stderr)


def _show_warning(told: set[object], warning: Warning | str, *_: object, **__: object) -> None:
    """A file is predicted part by part, but a column's unseen levels are told of once."""
    if (subject := warning.column if isinstance(warning, UnseenLevels) else warning) not in told:
        notice(f"Warning: {warning}")
        told.add(subject)


def _check_paths(flags: dict[str, Any]) -> None:
    """Refuse, before any long work, an absent input, and an output that would be lost or destroy an input."""
    from gputree.files.parts import STANDARD_INPUT, find_files

    inputs = [path for name in ("data", "validation") if flags.get(name) for path in find_files(flags[name])]
    inputs += [flags[name] for name in ("model", "warm_start") if isinstance(flags.get(name), Path)]
    if (output := flags.get("output")) is None:
        return
    if output.is_dir():
        raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), str(output))
    if not output.parent.is_dir():
        raise ValueError(f"The folder {output.parent} does not exist.")
    read = [os.fstat(sys.stdin.fileno()) if path == STANDARD_INPUT else path.stat() for path in inputs]
    if output.exists() and any(os.path.samestat(output.stat(), status) for status in read):
        raise ValueError(f"The output {output} would overwrite an input. Choose another name.")


def _add_command(record: Any, module: str) -> None:
    """Its flags are the record's fields. `run_NAME` of that module gets the record."""
    name, fields = record.__name__.lower(), inspect.signature(record).parameters.values()
    marks = {field.name: field.annotation.__metadata__[0] for field in fields}
    groups = {field: mark for field, mark in marks.items() if isinstance(mark, Group)}

    def run(**flags: Any) -> None:
        for field, group in groups.items():
            given = {key: value for key in group.flags if (value := flags.pop(key)) not in (None, [])}
            flags[field] = group.gather(**given)
        _check_paths(flags)
        getattr(import_module(f"gputree.cli.{module}"), f"run_{name}")(record(**flags))

    parameters = [field.replace(kind=field.KEYWORD_ONLY) for field in fields if field.name not in groups] + [
        inspect.Parameter(key, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)
        for group in groups.values()
        for key, annotation in group.flags.items()
    ]
    parameters.sort(key=lambda parameter: parameter.name != "target")
    run.__dict__["__signature__"] = inspect.Signature(parameters)
    run.__annotations__ = {own.name: own.annotation for own in parameters}
    app.command(name, help=record.__doc__)(run)


for command in MODULES.items():
    _add_command(*command)


@with_room_for_frames
def main() -> None:
    # Looking for garbage among the libraries' objects, as they load and at the exit, takes half a second.
    gc.set_threshold(1_000_000)
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # for names that the terminal cannot show
    try:
        try:
            with warnings.catch_warnings():
                warnings.showwarning = partial(_show_warning, set())
                # What a library tells its callers about its future is of no use to ours.
                for category in (DeprecationWarning, PendingDeprecationWarning, FutureWarning):
                    warnings.simplefilter("ignore", category)
                # On Windows, Typer would expand a quoted glob, and "~" or "%x%" in a column's name.
                app(prog_name="gputree", windows_expand_args=False)
        finally:
            sys.stdout.flush()
    except BrokenPipeError:  # the reader, such as `head`, has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(1)
    except OSError as error:
        notice(f"Error: {error.filename}: {error.strerror}." if error.filename else f"Error: {error}")
        sys.exit(2)
    except (ValueError, RuntimeError, MemoryError, ImportError) as error:
        notice(f"Error: {str(error) or 'out of memory.'}")
        sys.exit(2)
