"""The commands. Each imports what it needs when it runs, so that `--help` is instant."""

import json
import logging
import os
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Annotated, Any

import typer

import regresso
from regresso import progress
from regresso.cli.options import (
    AsJson,
    Categorical,
    Data,
    DateOrder,
    Dates,
    Decimal,
    Delimiter,
    Drop,
    Encoding,
    Exposure,
    Folds,
    Group,
    Header,
    Level,
    Missing,
    ModelFile,
    Out,
    Seed,
    Sheet,
    Skip,
    Target,
    Time,
    Weights,
    check_output,
    count,
    items,
    option,
    reading,
)
from regresso.errors import RegressoError, counted, printable

# The parts of a long table would repeat one note with other examples.
MOST_NOTES = 10
app = typer.Typer(
    add_completion=False, no_args_is_help=True, rich_markup_mode=None, pretty_exceptions_enable=False
)


def notice(text: str) -> None:
    print(printable(text), file=sys.stderr)


@contextmanager
def _working(step: str, shown: bool = True) -> Iterator[None]:
    """On a terminal, a bar that follows what the library reports."""
    if not (shown and sys.stderr.isatty()):
        yield
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TimeElapsedColumn

    columns = "{task.description}", BarColumn(), TaskProgressColumn(), TimeElapsedColumn()
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(step, total=None)

        def show(step: str, share: float | None) -> None:
            bar.tasks[task].total = None if share is None or share >= 1 else 1.0
            bar.update(
                task, description=step if share is None or share < 1 else "Working", completed=share or 0
            )

        with progress.listening(show):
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
    target: Target = None,
    formula: Annotated[str | None, option("The model, such as 'y ~ s(x) + town'.", "F")] = None,
    start: Annotated[
        list[str] | None, option("A curve's parameters, and where their search starts.", "A=1,B=0.1")
    ] = None,
    bounds: Annotated[
        list[str] | None, option("Limits on a curve's parameters; one number fixes one.", "A=0:9,B=0:")
    ] = None,
    drop: Drop = None,
    weights: Weights = None,
    sigma: Annotated[str | None, option("A column of the target's known standard deviations.", "COL")] = None,
    time: Time = None,
    group: Annotated[
        list[str] | None, option("Hold out whole groups, and cluster standard errors by one or two.", "A,B")
    ] = None,
    model: Annotated[
        str, option("auto, linear, ridge, lasso, tree, forest, knn, local, gaussian or blend.", "NAME")
    ] = "auto",
    loss: Annotated[str, option("squared, huber, absolute or quantile:0.9.", "NAME")] = "squared",
    family: Annotated[
        str | None,
        option("auto, normal, poisson, negative-binomial, gamma, tweedie[:POWER] or binomial.", "NAME"),
    ] = None,
    link: Annotated[
        str | None, option("The scale on which terms add: identity, log or logit.", "NAME")
    ] = None,
    exposure: Exposure = None,
    increasing: Annotated[
        list[str] | None, option("Columns with which the prediction only rises.", "A,B")
    ] = None,
    decreasing: Annotated[
        list[str] | None, option("Columns with which the prediction only falls.", "A,B")
    ] = None,
    interactions: Annotated[str, option("The most pairs in the automatic model.", "N")] = "auto",
    penalty: Annotated[float | None, option("Fix the ridge or lasso penalty.", "ALPHA")] = None,
    folds: Folds = None,
    one_se: Annotated[
        bool, typer.Option("--one-se", help="Take the simplest setting within a standard error of the best.")
    ] = False,
    stderr: Annotated[
        str | None, option("Standard errors: classical, hc1, hc3, hac[:LAGS] or cluster.", "KIND")
    ] = None,
    by: Annotated[str | None, option("Fit each level of this column separately.", "COL")] = None,
    incomplete: Annotated[
        str | None, option("Rows with a missing predictor: drop (for formulas and linear) or fill.", "HOW")
    ] = None,
    keep_extremes: Annotated[
        bool,
        typer.Option("--keep-extremes", help="Take values far outside all others, such as -999, as real."),
    ] = False,
    seed: Seed = 0,
    out: Annotated[str | None, option("Save the model here.", "MODEL.json")] = None,
    report: Annotated[str | None, option("Write a page about the model here.", "REPORT.html")] = None,
    as_json: AsJson = False,
    scheduler: Annotated[
        str | None, option("Fit on a Dask cluster: its scheduler's address, or local.", "ADDRESS")
    ] = None,
    categorical: Categorical = None,
    dates: Dates = None,
    sheet: Sheet = None,
    encoding: Encoding = None,
    delimiter: Delimiter = None,
    decimal: Decimal = None,
    date_order: DateOrder = None,
    missing: Missing = None,
    header: Header = None,
    skip: Skip = None,
) -> None:
    """Fit, tune and validate a model, and print a summary."""
    check_output(out, *data)
    check_output(report, *data)
    if out and report and Path(out).expanduser().resolve() == Path(report).expanduser().resolve():
        raise RegressoError("--out and --report name the same file. Choose two names.")
    if scheduler:  # Dask logs a traceback for what we then say in a sentence.
        logging.disable()
    with _working("Fitting"):
        from regresso.model import fitting

        fitted = fitting.fit(
            data, target, formula=formula, drop=items(drop), model=model, loss=loss, weights=weights, time=time,
            group=group[0] if group and len(group) == 1 else group,
            interactions=count(interactions), penalty=penalty, folds=count(folds), one_se=one_se,
            stderr=stderr, keep_extremes=keep_extremes, seed=seed, scheduler=scheduler, family=family, link=link,
            exposure=exposure, increasing=items(increasing), decreasing=items(decreasing), by=by,
            incomplete=incomplete, start=",".join(start) if start else None,
            bounds=",".join(bounds) if bounds else None, sigma=sigma, **reading(context),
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
    out: Out = None,
    sheet: Sheet = None,
    encoding: Encoding = None,
    delimiter: Delimiter = None,
    decimal: Decimal = None,
    date_order: DateOrder = None,
    missing: Missing = None,
    header: Header = None,
    skip: Skip = None,
) -> None:
    """Write the rows as CSV, followed by prediction, lower, upper and flags."""
    from regresso.files import replacing
    from regresso.model.model import load
    from regresso.model.scoring import scorings
    from regresso.tables import ReadOptions, open_table

    check_output(out, model, *data)
    record, source = load(model).record, open_table(data, ReadOptions.of(reading(context)))
    names, notes, flagged = None, dict[str, None](), Counter[str]()
    output = replacing(out) if out else nullcontext(sys.stdout.buffer)
    with _working("Predicting", bool(out) or not sys.stdout.isatty()), output as stream:
        for part, scoring in scorings(record, source, every_column=True, weighted=True):
            lower, upper = scoring.interval(level)
            added: dict[str, Any] = {
                "prediction": scoring.predictions,
                "lower": lower,
                "upper": upper,
                "flags": scoring.flags(),
            }
            part.write_csv(stream, added | (scoring.explanation() if explain else {}), names)
            names = names or part.names
            notes |= dict.fromkeys(scoring.notes if len(notes) < MOST_NOTES else ())
            flagged.update({flag: int(rows.sum()) for flag, rows in scoring.flagged.items()})
        stream.flush()
    for note in notes:
        notice(note)
    for flag, rows in flagged.items():
        notice(f"Flagged {counted(rows, 'row')}: {flag}.")


@app.command()
def invert(
    context: typer.Context,
    model: ModelFile,
    data: Data,
    level: Annotated[float, option("How often an interval should hold the true value.", "SHARE")] = 0.95,
    replicates: Annotated[int, option("Each reading is the mean of so many.", "N")] = 1,
    out: Out = None,
    sheet: Sheet = None,
    encoding: Encoding = None,
    delimiter: Delimiter = None,
    decimal: Decimal = None,
    date_order: DateOrder = None,
    missing: Missing = None,
    header: Header = None,
    skip: Skip = None,
) -> None:
    """Write readings of the target as CSV, followed by the value behind each: estimate, lower, upper and flags."""
    from regresso.files import replacing
    from regresso.inference.coefficients import check_level
    from regresso.model.inversion import inverted_parts
    from regresso.model.model import load
    from regresso.tables import ReadOptions, open_table

    check_output(out, model, *data)
    record, source, names = load(model).record, open_table(data, ReadOptions.of(reading(context))), None
    with replacing(out) if out else nullcontext(sys.stdout.buffer) as stream:
        for part, added in inverted_parts(record, source, check_level(level), replicates):
            part.write_csv(stream, added, names)
            names = names or part.names
        stream.flush()


@app.command()
def forecast(
    context: typer.Context,
    model: ModelFile,
    horizon: Annotated[int, option("How many steps ahead, at the data's own frequency.", "N")],
    data: Annotated[list[str] | None, option("The future values of any other columns.", "FUTURE")] = None,
    level: Level = 0.9,
    out: Out = None,
    sheet: Sheet = None,
    encoding: Encoding = None,
    delimiter: Delimiter = None,
    decimal: Decimal = None,
    date_order: DateOrder = None,
    missing: Missing = None,
    header: Header = None,
    skip: Skip = None,
) -> None:
    """Write each series' next times as CSV, with prediction, lower and upper."""
    from regresso.files import replacing
    from regresso.model.forecasting import as_csv
    from regresso.model.model import load

    check_output(out, model, *data or ())
    found = load(model).forecast(horizon, data or None, level, **reading(context))
    with replacing(out) if out else nullcontext(sys.stdout.buffer) as stream:
        stream.write(as_csv(found))


@app.command()
def evaluate(
    context: typer.Context,
    model: ModelFile,
    data: Data,
    level: Level = 0.9,
    by: Annotated[str | None, option("Set actual against expected along this column too.", "COL")] = None,
    report: Annotated[str | None, option("Draw the results on this page.", "REPORT.html")] = None,
    as_json: AsJson = False,
    sheet: Sheet = None,
    encoding: Encoding = None,
    delimiter: Delimiter = None,
    decimal: Decimal = None,
    date_order: DateOrder = None,
    missing: Missing = None,
    header: Header = None,
    skip: Skip = None,
) -> None:
    """Score a model on rows whose target is known, and say where it errs and which columns have drifted."""
    from regresso.model.model import load
    from regresso.present.evaluation import evaluation_text

    check_output(report, model, *data)
    with _working("Scoring"):
        loaded = load(model)
        found = loaded.evaluate(data, level, by, report, details=True, **reading(context))
    print(json.dumps(found, indent=2) if as_json else evaluation_text(loaded.record, found, level, by))
    if report:
        notice(f"Wrote the report to {report}.")


@app.command()
def refit(
    context: typer.Context,
    model: ModelFile,
    data: Data,
    out: Annotated[str, option("Save the new model here.", "NEW.json")],
    as_json: AsJson = False,
    sheet: Sheet = None,
    encoding: Encoding = None,
    delimiter: Delimiter = None,
    decimal: Decimal = None,
    date_order: DateOrder = None,
    missing: Missing = None,
    header: Header = None,
    skip: Skip = None,
) -> None:
    """Fit a model's terms to other rows, and say what moved."""
    from regresso.model.model import load

    check_output(out, model, *data)
    with _working("Fitting"):
        fitted = load(model).refit(data, **reading(context))
        fitted.save(out)
    print(json.dumps(fitted.describe(), indent=2) if as_json else fitted.summary())
    notice(f"Saved the model to {out}.")


@app.command()
def compare(
    context: typer.Context,
    data: Data,
    target: Target = None,
    models: Annotated[list[str] | None, option("Compare only these with the automatic model.", "A,B")] = None,
    drop: Drop = None,
    weights: Weights = None,
    time: Time = None,
    group: Group = None,
    exposure: Exposure = None,
    folds: Folds = None,
    seed: Seed = 0,
    as_json: AsJson = False,
    categorical: Categorical = None,
    dates: Dates = None,
    sheet: Sheet = None,
    encoding: Encoding = None,
    delimiter: Delimiter = None,
    decimal: Decimal = None,
    date_order: DateOrder = None,
    missing: Missing = None,
    header: Header = None,
    skip: Skip = None,
) -> None:
    """Score every kind of model on the same folds."""
    from regresso.learners.catalogue import MODELS
    from regresso.model import comparison

    if target is None:
        raise RegressoError("Name the column to predict, as in `--target price`.")
    names = list(dict.fromkeys(["auto", *(items(models) or MODELS)]))
    with _working("Reading"):
        found = comparison.compare(
            data, target, models=names, drop=items(drop), weights=weights, time=time, group=group, folds=count(folds),
            exposure=exposure, seed=seed, progress=lambda name: progress.report(name, names.index(name) / len(names)),
            **reading(context),
        ).to_dicts()  # fmt: skip
    print(json.dumps(found, indent=2) if as_json else comparison.as_text(found))


@app.command()
def export(
    model: ModelFile,
    to: Annotated[str, option("sql, python, excel or tables.", "FORM")],
    table: Annotated[str, option("The table that the SQL reads.", "NAME")] = "data",
    dialect: Annotated[
        str | None,
        option("sqlite, duckdb, postgres, mysql, bigquery, snowflake, spark or sqlserver.", "NAME"),
    ] = None,
    out: Out = None,
) -> None:
    """Write a model as a query, a Python function, a workbook, or rating tables (--out NAME.xlsx or a folder)."""
    from regresso.model.model import load

    if not (to == "tables" and out and os.path.isdir(os.path.expanduser(out))):
        check_output(out, model)
    if text := load(model).export(to, out, table, dialect):
        sys.stdout.buffer.write((printable(text) if sys.stdout.isatty() else text).encode())
