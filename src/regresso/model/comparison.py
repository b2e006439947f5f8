"""`regresso.compare`: every kind of model, scored on the same folds."""

import dataclasses
from collections.abc import Callable, Iterable
from time import perf_counter
from typing import TYPE_CHECKING, Any

from regresso.assess.held_out import cross_validate
from regresso.assess.scores import stderr_of_sum
from regresso.errors import RegressoError, printable
from regresso.learners.catalogue import DEFAULT, MODELS, entry_for
from regresso.model.job import open_job
from regresso.model.request import Request
from regresso.present.wording import aligned, number
from regresso.validation.scores import rmse_pulls

if TYPE_CHECKING:
    import polars as pl

# A model is clearly better when its gap passes this many standard errors.
CLEAR_GAP = 2
# What users call those of `Options.given` that go by another name there.
OPTION_NAMES = {
    "automatic family": "`family`",
    "directions": "`increasing` or `decreasing`",
    "second group": "second `group`",
    "start": "`start` or `bounds`",
}


def compare(
    data: Any,
    target: str,
    *,
    models: Iterable[str] = tuple(MODELS),
    progress: Callable[[str], None] | None = None,
    **options: Any,
) -> "pl.DataFrame":
    """A row for each model, the best first. `options` are `fit`'s; `progress` is told each model as it starts.

    The columns are `model`, `rmse`, `rmse_stderr`, `mae`, `r2`, `seconds` for one fit, and `note`, which says why
    a model could not be fitted. `gap` is the RMSE less the automatic model's. Its `gap_stderr` pairs the errors
    row by row, so it tells models apart much more finely than `rmse_stderr` does.
    """
    import polars as pl

    request = Request.of(target, **options)
    settings = request.options
    is_given = {
        "`formula`": request.formula is not None,
        "`model`": request.formula is None and request.entry is not DEFAULT,
        "`folds` of `none`": settings.folds == "none",
        "`by`": settings.by is not None,
    }
    refused = [words for words, applies in is_given.items() if applies]
    refused += [OPTION_NAMES.get(name, f"`{name}`") for name in sorted(settings.given() - {"interactions"})]
    if refused:
        raise RegressoError(
            f"`compare` chooses, tunes and validates the models itself, so it takes no {' and no '.join(refused)}."
        )
    entries = [entry_for(name, False) for name in dict.fromkeys([DEFAULT.name, *models])]
    job = open_job(data, request)
    rows, lines, reference = job.training.sample, [], None
    for entry in entries:
        if progress:
            progress(entry.name)
        start = perf_counter()
        task = dataclasses.replace(job.task, options=dataclasses.replace(settings, model=entry.name))
        try:
            found = cross_validate(entry.learner(task), job.training, settings, job.panel)
        except RegressoError as error:
            if reference is None:
                raise
            lines.append({"model": entry.name, "note": str(error)})
            continue
        scores, chosen = found.validation.scores, found.held.rows[found.scored]
        errors = rows.as_totals(rows.target[chosen] - found.held.predictions[found.scored], chosen)
        pulls = rmse_pulls(errors, rows.weights_of_totals(chosen))
        reference = reference or (scores.rmse, pulls)
        lines.append(
            {
                "model": entry.name,
                **{name: getattr(scores, name) for name in ("rmse", "rmse_stderr", "mae", "r2")},
                "gap": scores.rmse - reference[0],
                "gap_stderr": stderr_of_sum(pulls - reference[1], rows, chosen),
                "seconds": (perf_counter() - start) / found.fits,
            }
        )
    numbers = dict.fromkeys(("rmse", "rmse_stderr", "mae", "r2", "gap", "gap_stderr", "seconds"), pl.Float64)
    frame = pl.DataFrame(lines, schema={"model": pl.String, **numbers, "note": pl.String})
    return frame.sort("rmse", nulls_last=True, maintain_order=True)


def _give_or_take(line: dict[str, Any], name: str, digits: int) -> str:
    return f"{number(line[name], digits)} ± {number(line[f'{name}_stderr'], 2)}"


def as_text(lines: list[dict[str, Any]]) -> str:
    """The rows that `compare` gives as a table, and what it comes to."""
    scored = [line for line in lines if not line["note"]]
    cells = [
        [
            line["model"], _give_or_take(line, "rmse", 4),
            "" if line["model"] == DEFAULT.name else "+" * (line["gap"] > 0) + _give_or_take(line, "gap", 2),
            number(line["mae"]), number(line["r2"]), f"{line['seconds']:.2f}",
        ]
        for line in scored
    ]  # fmt: skip
    better = [line["model"] for line in scored if line["gap"] < -CLEAR_GAP * line["gap_stderr"]]
    verdict = (
        f"Clearly better than the readable model: {', '.join(better)}. Keep the best with `--model {better[0]}`."
        if better
        else "Nothing is clearly better than the readable model, `auto`."
    )
    table = aligned(["model", "RMSE", "against auto", "MAE", "R²", "seconds"], cells, "<>>>>>", "other")
    return printable(
        "\n".join(
            [
                *table,
                "",
                verdict,
                *(f"No {line['model']} model: {line['note']}" for line in lines if line["note"]),
            ]
        )
    )
