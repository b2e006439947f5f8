"""Pages of cells as a workbook or a folder of CSV files. Text stays text, and a failure leaves earlier output whole."""

import csv
import io
import os
import shutil
from collections.abc import Callable
from functools import partial
from pathlib import Path

from regresso.errors import RegressoError
from regresso.files import replacing

Cell = str | float | None
Page = list[list[Cell]]  # The first row is the heading.

ABOUT, CONTENTS, LAST_STEP = "about", "contents", "last_step"
# A name that ends so was meant for a file, and a folder would be a surprise.
FILE_SUFFIXES = (".csv", ".tsv", ".txt", ".xls", ".xlsm", ".ods", ".zip", ".json", ".parquet")
# A spreadsheet may run a CSV cell that starts so, even after spaces. It gets an apostrophe in front, and so does
# text that starts with one, which lets a program always remove it.
ACTIVE = ("=", "+", "-", "@", "'")
# In characters. Longer text is wrapped.
NARROWEST, WIDEST = 10, 90
ADVICE = "Give a workbook or a folder, as in `--out tables.xlsx` or `--out tables`."


def writer_for(path: str | os.PathLike[str] | None) -> Callable[[dict[str, Page]], None]:
    """Chosen by the name, which is checked before any work."""
    if path is None:
        raise RegressoError(f"Rating tables need somewhere to go. {ADVICE}")
    given = Path(path).expanduser()
    if given.suffix.lower() == ".xlsx":
        return partial(_write_workbook, given)
    if given.suffix.lower() in FILE_SUFFIXES or (given.exists() and not given.is_dir()):
        raise RegressoError(f"Cannot write rating tables to the file {path}. {ADVICE}")
    return partial(_write_folder, given)


def _write_workbook(path: Path, pages: dict[str, Page]) -> None:
    import xlsxwriter

    stream = io.BytesIO()
    with xlsxwriter.Workbook(stream, {"in_memory": True}) as book:
        heading = book.add_format({"bold": True, "bottom": 1, "num_format": "@"})
        text = book.add_format({"num_format": "@", "text_wrap": True, "valign": "top"})
        number = book.add_format({"valign": "top"})
        for name, page in pages.items():
            sheet = book.add_worksheet(name)
            sheet.freeze_panes(1, 0)
            for at, cells in enumerate(zip(*page)):
                longest = max(len(cell) for cell in cells if isinstance(cell, str))
                sheet.set_column(at, at, min(max(longest, NARROWEST) + 2, WIDEST))
            for row, own in enumerate(page):
                for at, cell in enumerate(own):
                    if isinstance(
                        cell, str
                    ):  # Plain `write` would make a formula of text that starts with `=`.
                        sheet.write_string(row, at, cell, text if row else heading)
                    elif cell is not None:
                        sheet.write_number(row, at, cell, number)
    with replacing(path) as file:
        file.write(stream.getvalue())


def _for_csv(cell: Cell) -> str:
    if isinstance(cell, str):
        return "'" + cell if cell.lstrip().startswith(ACTIVE) else cell
    return "" if cell is None else repr(cell).removesuffix(".0")


def _holds_only_tables(folder: Path) -> bool:
    """Whether the folder is empty, or holds an earlier export and nothing else."""
    found = {entry.name for entry in folder.iterdir()}
    try:
        with (folder / f"{CONTENTS}.csv").open(encoding="utf-8", newline="") as file:
            heading, *rows = csv.reader(file)
    except (OSError, ValueError, csv.Error):
        return not found
    own = {f"{name}.csv" for name in (ABOUT, CONTENTS, LAST_STEP, *(row[0] for row in rows if row))}
    return (
        heading[:2] == ["table", "term"] and found <= own and all((folder / name).is_file() for name in found)
    )


def _write_folder(path: Path, pages: dict[str, Page]) -> None:
    target = Path(os.path.realpath(path))
    stem = f".{target.name[:100]}.{os.urandom(4).hex()}"
    draft, earlier = target.parent / f"{stem}.tmp", target.parent / f"{stem}.old"
    try:
        if target.exists() and (target.samefile(".") or not _holds_only_tables(target)):
            raise RegressoError(
                f"Cannot write {path}: the folder is replaced whole, and it is in use or holds other files. "
                "Choose a new name."
            )
        draft.mkdir()
        for name, page in pages.items():
            text = io.StringIO()
            csv.writer(text).writerows([_for_csv(cell) for cell in row] for row in page)
            with replacing(draft / f"{name}.csv") as file:
                file.write(text.getvalue().encode())
        if target.exists():
            shutil.copymode(target, draft)
            target.rename(earlier)
        try:
            draft.rename(target)
        finally:
            if earlier.exists() and not target.exists():
                earlier.rename(target)
        shutil.rmtree(earlier, ignore_errors=True)
    except OSError as error:
        raise RegressoError(f"Cannot write {path}: {error.strerror or error}.") from error
    finally:
        shutil.rmtree(draft, ignore_errors=True)
