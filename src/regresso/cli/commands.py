"""The commands. Each imports what it needs when it runs, so that `--help` is instant."""

import json
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Annotated, Any

import typer

import regresso
from regresso.errors import RegressoError, counted, printable

app = typer.Typer(
    add_completion=False, no_args_is_help=True, rich_markup_mode=None, pretty_exceptions_enable=False
)


def option(help_text: str, metavar: str, *names: str) -> Any:
    return typer.Option(*names, help=help_text, metavar=metavar)


Data = Annotated[
    str, typer.Argument(metavar="DATA", help="A CSV, TSV, Parquet or xlsx file, or - for standard input.")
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


def notice(text: str) -> None:
    print(printable(text), file=sys.stderr)


def _items(given: list[str] | None) -> list[str]:
    return [item.strip() for text in given or () for item in text.split(",") if item.strip()]


def _count(text: str | None) -> Any:
    return int(text) if text and text.isdecimal() else text


def _reading(context: typer.Context) -> dict[str, Any]:
    single = {
        name: context.params[name] for name in ("sheet", "encoding", "delimiter", "decimal", "date_order")
    }
    return single | {name: _items(context.params.get(name)) for name in ("categorical", "dates", "missing")}


def _check_output(out: str | None, *inputs: str) -> None:
    """Before any work: the output must be writable, and must not be an input under another name."""
    if out is None:
        return
    path = Path(out).expanduser()
    for given in inputs if path.is_file() else ():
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


@contextmanager
def _working(text: str) -> Iterator[None]:
    if not sys.stderr.isatty():
        yield
        return
    from rich.console import Console

    with Console(stderr=True).status(text):
        yield


def _version(asked: bool) -> None:
    if asked:
        print(f"regresso {regresso.__version__}")
        raise typer.Exit


@app.callback()
def root(
    version: Annotated[
        bool, typer.Option("--version", callback=_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Turn a table into a tuned, validated, readable regression model."""


@app.command()
def fit(
    context: typer.Context,
    data: Data,
    target: Annotated[str | None, option("The column to predict.", "COL")] = None,
    formula: Annotated[str | None, option("The model, such as 'y ~ s(x) + town'.", "F")] = None,
    drop: Annotated[list[str] | None, option("Columns to leave out.", "A,B")] = None,
    weights: Annotated[str | None, option("A column of row weights.", "COL")] = None,
    time: Annotated[
        str | None, option("Validate forward along this column, and forecast its trend.", "COL")
    ] = None,
    group: Annotated[str | None, option("Hold out whole groups when validating.", "COL")] = None,
    model: Annotated[str, option("auto, linear, ridge or lasso.", "NAME")] = "auto",
    loss: Annotated[str, option("squared, huber, absolute or quantile:0.9.", "NAME")] = "squared",
    interactions: Annotated[str, option("The most pairs in the automatic model.", "N")] = "auto",
    penalty: Annotated[float | None, option("Fix the ridge or lasso penalty.", "ALPHA")] = None,
    folds: Annotated[str | None, option("A number of folds, or loo for leave-one-out.", "K")] = None,
    one_se: Annotated[
        bool, typer.Option("--one-se", help="Take the simplest setting within a standard error of the best.")
    ] = False,
    stderr: Annotated[str | None, option("Standard errors: classical, hc3 or cluster.", "KIND")] = None,
    seed: Annotated[int, option("Decides the folds and samples.", "N")] = 0,
    out: Annotated[str | None, option("Save the model here.", "MODEL.json")] = None,
    report: Annotated[str | None, option("Write a page about the model here.", "REPORT.html")] = None,
    as_json: AsJson = False,
    categorical: Annotated[
        list[str] | None, option("Columns of codes, to be read as categories.", "A,B")
    ] = None,
    dates: Annotated[
        list[str] | None, option("Columns to be read as dates, such as Excel serials.", "A,B")
    ] = None,
    sheet: Sheet = None,
    encoding: Encoding = None,
    delimiter: Delimiter = None,
    decimal: Decimal = None,
    date_order: DateOrder = None,
    missing: Missing = None,
) -> None:
    """Fit, tune and validate a model, and print a summary."""
    _check_output(out, data)
    _check_output(report, data)
    if out and report and Path(out).expanduser().resolve() == Path(report).expanduser().resolve():
        raise RegressoError("--out and --report name the same file. Choose two names.")
    with _working("Fitting"):
        from regresso.model import fitting

        fitted = fitting.fit(
            data, target, formula=formula, drop=_items(drop), model=model, loss=loss, weights=weights, time=time,
            group=group, interactions=_count(interactions), penalty=penalty, folds=_count(folds), one_se=one_se,
            stderr=stderr, seed=seed, **_reading(context),
        )  # fmt: skip
        if out:
            fitted.save(out)
        if report:
            fitted.report(report)
    print(json.dumps(fitted.describe(), indent=2) if as_json else fitted.summary())
    if out:
        notice(f"Saved the model to {out}.")
    if report:
        notice(f"Wrote the report to {report}.")


@app.command()
def predict(
    context: typer.Context,
    model: ModelFile,
    data: Data,
    level: Level = 0.9,
    explain: Annotated[bool, typer.Option("--explain", help="Add each term's contribution.")] = False,
    out: Annotated[str | None, option("Write here instead of to standard output.", "FILE")] = None,
    sheet: Sheet = None,
    encoding: Encoding = None,
    delimiter: Delimiter = None,
    decimal: Decimal = None,
    date_order: DateOrder = None,
    missing: Missing = None,
) -> None:
    """Write the rows as CSV, followed by prediction, lower, upper and flags."""
    from regresso.files import replacing
    from regresso.model.model import load
    from regresso.tables import ReadOptions, open_table

    _check_output(out, model, data)
    fitted, source = load(model), open_table(data, ReadOptions.of(_reading(context)))
    scoring = fitted.scoring(source)
    lower, upper = scoring.interval(level)
    added: dict[str, Any] = {
        "prediction": scoring.predictions(),
        "lower": lower,
        "upper": upper,
        "flags": scoring.flags(),
    }
    with replacing(out) if out else nullcontext(sys.stdout.buffer) as stream:
        source.write_csv(stream, added | (scoring.explanation() if explain else {}))
        stream.flush()
    for note in scoring.notes:
        notice(note)
    for flag, rows in scoring.flagged.items():
        notice(f"Flagged {counted(int(rows.sum()), 'row')}: {flag}.")


@app.command()
def evaluate(
    context: typer.Context,
    model: ModelFile,
    data: Data,
    level: Level = 0.9,
    as_json: AsJson = False,
    sheet: Sheet = None,
    encoding: Encoding = None,
    delimiter: Delimiter = None,
    decimal: Decimal = None,
    date_order: DateOrder = None,
    missing: Missing = None,
) -> None:
    """Score a model on rows whose target is known."""
    from regresso.model.model import load
    from regresso.model.summary import number

    found = load(model).evaluate(data, level, **_reading(context))
    if as_json:
        print(json.dumps(found, indent=2))
        return
    coverage = (
        "undefined"
        if found["coverage"] is None
        else f"{found['coverage']:.1%}, for {100 * level:g}% intervals"
    )
    print(f"rows      {found['rows']:,}\nRMSE      {number(found['rmse'])}\nMAE       {number(found['mae'])}")
    print(f"R²        {number(found['r2'])}\ncoverage  {coverage}")


@app.command()
def export(
    model: ModelFile,
    to: Annotated[str, option("sql, python or excel.", "FORM")],
    table: Annotated[str, option("The table that the SQL reads.", "NAME")] = "data",
    out: Annotated[str | None, option("Write here instead of to standard output.", "FILE")] = None,
) -> None:
    """Write a model as a query, a Python function or a workbook."""
    from regresso.model.model import load

    _check_output(out, model)
    if text := load(model).export(to, out, table):
        sys.stdout.buffer.write(text.encode())
