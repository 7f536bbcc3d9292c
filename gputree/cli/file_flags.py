"""The flags of every command that reads a table."""

import codecs
import inspect
from collections.abc import Callable
from functools import wraps
from typing import Annotated, Any

from typer import BadParameter, Option

from gputree.files.options import FileOptions


def _choice(**meanings: str) -> Callable[[str], str]:
    def parse(text: str) -> str:
        if text in meanings.values():
            return text
        if text.lower() not in meanings:
            raise BadParameter(f"must be {' or '.join(meanings)}.")
        return meanings[text.lower()]

    return parse


def _separator(text: str) -> str:
    separator = "\t" if text.lower() in ("tab", "\\t") else text
    if len(separator) != 1 or not separator.isascii() or separator in '"\r\n':
        raise BadParameter("must be one character, or tab.")
    return separator


def _encoding(text: str) -> str:
    try:
        return codecs.lookup(text).name.removesuffix("-sig")
    except LookupError as error:
        raise BadParameter(f"{error}.") from error


def _flag(metavar: str, help_: str, **more: Any) -> Any:
    return Option(metavar=metavar, help=help_, **more)


_FLAGS = {
    "separator": Annotated[str | None, _flag("CHAR", "Between the cells of a text file.", parser=_separator)],
    "encoding": Annotated[str | None, _flag("NAME", "Of a text file, such as cp1250.", parser=_encoding)],
    "decimal": Annotated[
        str | None, _flag("point|comma", "The decimal mark.", parser=_choice(point=".", comma=","))
    ],
    "date_order": Annotated[
        str | None,
        _flag("dmy|mdy|ymd", "For dates like 01/02/24.", parser=_choice(dmy="dmy", mdy="mdy", ymd="ymd")),
    ],
    "na_value": Annotated[list[str] | None, _flag("TEXT", "Read such cells as missing. Repeatable.")],
    "sheet": Annotated[str | None, _flag("NAME", "A workbook's sheet.")],
    "header_row": Annotated[int | None, _flag("N", "The row with the names. The first is 1.", min=1)],
    "skip_footer": Annotated[int | None, _flag("N", "Rows at the end to leave out, such as totals.", min=0)],
    "ragged_rows": Annotated[
        str | None,
        _flag("fill|skip", "For rows of another length.", parser=_choice(fill="fill", skip="skip")),
    ],
    "number_duplicates": Annotated[
        bool | None, Option("--number-duplicates", help="Call a repeated column 'x (2)'.")
    ],
}


def with_file_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Offer the flags in place of the command's parameter `reading`, which gets their values."""

    @wraps(command)
    def run(**arguments: Any) -> None:
        given = {name: value for name in _FLAGS if (value := arguments.pop(name)) is not None}
        command(**arguments, reading=FileOptions(**given))

    own = [
        parameter
        for parameter in inspect.signature(command).parameters.values()
        if parameter.name != "reading"
    ]
    flags = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)
        for name, annotation in _FLAGS.items()
    ]
    run.__dict__["__signature__"] = inspect.Signature([*own, *flags])
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in (*own, *flags)}
    return run
