"""The options that commands share, and turning them into the library's arguments."""

import os
import re
from pathlib import Path
from typing import Annotated, Any

import typer

from regresso.errors import RegressoError


def option(help_text: str, metavar: str, *names: str) -> Any:
    return typer.Option(*names, help=help_text, metavar=metavar)


Data = Annotated[
    list[str],
    typer.Argument(
        metavar="DATA", help="CSV, Parquet, xlsx or JSON files, a folder, a pattern, or - for standard input."
    ),
]
ModelFile = Annotated[str, typer.Argument(metavar="MODEL", help="A file written by `regresso fit --out`.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON instead of text.")]
Level = Annotated[float, option("The share of targets that an interval should hold.", "SHARE")]
Sheet = Annotated[str | None, option("The workbook's sheet to read.", "NAME")]
Encoding = Annotated[str | None, option("The text encoding, if not Unicode or Windows-1252.", "NAME")]
Delimiter = Annotated[str | None, option("The character between cells.", "CHAR")]
Decimal = Annotated[str | None, option("The decimal mark: . or ,", "CHAR")]
DateOrder = Annotated[str | None, option("How to read 01/02/03: dmy, mdy or ymd.", "ORDER")]
Missing = Annotated[list[str] | None, option("More spellings of a missing value.", "A,B")]
Header = Annotated[str | None, option("The row of the columns' names, counted from 1, or none.", "ROW")]
Skip = Annotated[str | None, option("So many rows at the top to leave out, or a list such as 2,5-7.", "ROWS")]
Target = Annotated[str | None, option("The column to predict.", "COL")]
Drop = Annotated[list[str] | None, option("Columns to leave out.", "A,B")]
Weights = Annotated[str | None, option("A column of row weights.", "COL")]
Exposure = Annotated[str | None, option("The target is a total over this column, such as years.", "COL")]
Time = Annotated[str | None, option("Forecast along this column, and validate forward.", "COL")]
Group = Annotated[str | None, option("Hold out whole groups when validating.", "COL")]
Folds = Annotated[
    str | None, option("A number of folds, loo for leave-one-out, or none to skip validation.", "K")
]
Seed = Annotated[int, option("Decides the folds and samples.", "N")]
Categorical = Annotated[list[str] | None, option("Columns of codes, to be read as categories.", "A,B")]
Dates = Annotated[list[str] | None, option("Columns to be read as dates, such as Excel serials.", "A,B")]
Out = Annotated[str | None, option("Write here instead of to standard output.", "FILE")]


def items(given: list[str] | None) -> list[str]:
    return [item.strip() for text in given or () for item in text.split(",") if item.strip()]


def count(text: str | None) -> Any:
    return int(text) if text and text.isdecimal() else text


def _rows(text: str | None) -> Any:
    """A count, or the rows of a list such as `2,5-7`. Anything else is left for the reader to refuse."""
    spans = [re.fullmatch(r"([0-9]{1,6})(?:-([0-9]{1,6}))?", item) for item in items([text or ""])]
    if not text or text.isdecimal() or not all(spans):
        return count(text)
    return {row for span in spans if span for row in range(int(span[1]), int(span[2] or span[1]) + 1)}


def reading(context: typer.Context) -> dict[str, Any]:
    single = {
        name: context.params[name] for name in ("sheet", "encoding", "delimiter", "decimal", "date_order")
    }
    single |= {"header": count(context.params.get("header")), "skip": _rows(context.params.get("skip"))}
    return single | {name: items(context.params.get(name)) for name in ("categorical", "dates", "missing")}


def check_output(out: str | None, *inputs: str) -> None:
    """Before any work: the output must be writable, and must not be an input under another name."""
    if out is None:
        return
    path = Path(out).expanduser()
    from regresso.tables.sources.folders import expand

    for given in (found for name in inputs for found in expand(name)) if path.is_file() else ():
        source = Path(given).expanduser()
        if (
            os.path.samestat(path.stat(), os.fstat(0))
            if given == "-"
            else source.exists() and path.samefile(source)
        ):
            raise RegressoError(f"Writing {out} would overwrite the input {given}. Choose another name.")
    if path.is_dir() or not path.parent.is_dir():
        raise RegressoError(
            f"Cannot write {out}: {'it is a folder' if path.is_dir() else 'its folder does not exist'}."
        )
