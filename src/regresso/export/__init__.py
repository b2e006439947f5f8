"""A model as SQL, Python, a workbook or rating tables.

For the first three, `recipe` describes the arithmetic once, and each form spells it out.
"""

import os

import numpy as np

from regresso.data.schema import ColumnSchema
from regresso.errors import RegressoError, suggest
from regresso.export.recipe import recipe_of
from regresso.files import replacing
from regresso.modelfile.plot_data import PlotData
from regresso.modelfile.record import ModelRecord
from regresso.predictors.ensemble import Predictor, Switch
from regresso.predictors.stacked import Stacked

FORMS = ("sql", "python", "excel", "tables")


def export(
    record: ModelRecord, to: str, path: str | os.PathLike[str] | None, table: str, dialect: str | None = None
) -> str | None:
    """Write the model to `path` or, without one, return it as text. Tables return how far they are from it."""
    predictor = record.predictor
    if to not in FORMS:
        raise RegressoError(f"There is no export to `{to}`. {suggest(str(to), FORMS)}")
    if dialect is not None and to != "sql":
        raise RegressoError(f"A dialect is for SQL, and does not apply to `{to}`.")
    if to == "tables" and (predictor.additive or predictor.curve or record.groups):
        record.additive("Rating tables")
        from regresso.export.tables import export_tables

        return export_tables(record, path)
    used = {*predictor.columns(), record.exposure}
    columns = [column for column in record.columns if column.name in used]
    if (root := recipe_of(predictor, {column.name: column for column in columns}, record.exposure)) is None:
        raise RegressoError(
            f"The {record.learner} model is not a sum of terms, so it cannot be exported. "
            "Fit the automatic model, a formula, or the linear, ridge or lasso model."
        )
    if to == "excel":
        from regresso.export.excel import to_excel

        if path is None:
            raise RegressoError("A workbook needs a file. Give a path, as in `--out model.xlsx`.")
        example = {column.name: _example(column, predictor, record.plot_data) for column in columns}
        example |= {record.exposure: 1.0} if record.exposure else {}
        expected = predictor.predict({name: np.array([value]) for name, value in example.items()}, 1)
        written = to_excel(root, columns, list(example.values()), float(expected[0]))
    else:
        from regresso.export.python import to_python
        from regresso.export.sql import to_sql

        text = (
            to_sql(root, columns, table, dialect)
            if to == "sql"
            else to_python(root, columns, record.target.name)
        )
        if path is None:
            return text
        written = text.encode()
    with replacing(path) as stream:
        stream.write(written)
    return None


def _example(column: ColumnSchema, predictor: Predictor, plot_data: PlotData) -> float:
    """A value for the workbook's example row: the first level, or a usual number."""
    if isinstance(predictor, Stacked | Switch) and column.name == predictor.key.arguments[0].name:
        return float(predictor.key.basis.levels[0])
    if not column.range:
        return 0.0 if column.levels else np.nan
    low, high = column.range
    marginal = plot_data.population.marginals.get(column.name) if plot_data.population else None
    if marginal and len(marginal.values):
        middle = len(marginal.values) // 2
        if marginal.is_discrete:
            return float(marginal.values[marginal.shares.argmax()])
        low, high = marginal.values[[middle - 1, middle]].tolist() if middle else (low, high)
    digits = 0 if column.type.kind == "date" else -int(np.floor(np.log10(high - low or 1.0)))
    return round(low / 2 + high / 2, digits) + 0.0
