"""A model as SQL, Python, a workbook or rating tables.

For the first three, `recipe` describes the arithmetic once, and each form spells it out.
"""

import os

import numpy as np

from regresso.errors import RegressoError, suggest
from regresso.export.recipe import recipe_of
from regresso.files import replacing
from regresso.modelfile.record import ModelRecord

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
        from regresso.present.profiles.usual import usual_row

        if path is None:
            raise RegressoError("A workbook needs a file. Give a path, as in `--out model.xlsx`.")
        usual = usual_row(record)
        example = {column.name: usual[column.name] for column in columns}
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
