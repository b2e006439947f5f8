"""What sets each database apart. sqlglot rewrites the query for those that do not read it as it stands."""

import re
from dataclasses import dataclass
from typing import Any

from regresso.errors import RegressoError, suggest


@dataclass(frozen=True)
class Dialect:
    """`text` writes a cell as text that compares letter by letter, and `date_text` a date in ISO form.

    `failure` stops the query with a message. SQLite has no such function, and its cast gives 0 where the others'
    fail, so the usual form goes on to overflow.

    Steps that are computed `by_row` stand in a subquery of one row. That keeps an engine from pasting each step into
    every place that uses it, and yet lets it pick the rows first. `numbered` rows are sorted afterwards, as DuckDB
    would mix them up. `has_date_styles` says that the text of a date may follow a setting.
    """

    sqlglot: str = ""
    by_row: bool = False
    numbered: bool = False
    has_date_styles: bool = False
    text: str = "CAST({} AS TEXT)"
    date_text: str = ""
    failure: str = "ABS(CAST({} AS BIGINT) - 9223372036854775807 - 1)"


PORTABLE = Dialect(by_row=True, numbered=True, has_date_styles=True)
DIALECTS = {
    "sqlite": Dialect(by_row=True),
    "duckdb": Dialect(text='CAST({} AS TEXT) COLLATE "C"'),
    "postgres": Dialect(by_row=True, text='CAST({} AS TEXT) COLLATE "C"', date_text="TO_JSON({}) #>> '{{}}'"),
    "mysql": Dialect("mysql", by_row=True, text="CAST({} AS TEXT) COLLATE utf8mb4_0900_bin"),
    "bigquery": Dialect("bigquery", failure="ERROR({})"),
    "snowflake": Dialect("snowflake", text="COLLATE(CAST({} AS TEXT), '')"),
    "spark": Dialect("spark", failure="RAISE_ERROR({})"),
    "sqlserver": Dialect("tsql", text="TEXT_OF({}) COLLATE Latin1_General_100_BIN2"),
}
_OTHER_NAMES = {"postgresql": "postgres", "tsql": "sqlserver", "mssql": "sqlserver", "databricks": "spark"}


def dialect_named(given: str | None) -> Dialect:
    if given is None:
        return PORTABLE
    name = "".join(filter(str.isalpha, str(given).lower()))
    if not (found := DIALECTS.get(_OTHER_NAMES.get(name, name))):
        raise RegressoError(f"There is no SQL dialect `{given}`. {suggest(str(given), DIALECTS)}")
    return found


def _mended(part: Any, dialect: str) -> Any:
    """What sqlglot would leave in a form that the engine lacks, or that means something else there."""
    from sqlglot import exp

    if isinstance(part, exp.Tanh) and dialect in ("mysql", "tsql"):
        # Beyond 20 it is 1 to the last digit, and an exponential would overflow.
        x = exp.Greatest(
            this=exp.Least(this=part.this, expressions=[exp.convert(20)]), expressions=[exp.convert(-20)]
        )
        return exp.paren(1 - 2 / exp.paren(exp.Exp(this=2 * x) + 1))
    if isinstance(part, exp.Trim) and part.expression and dialect == "mysql":  # It trims a string, not a set.
        letters = "[" + re.sub(r"(\W)", r"\\\1", part.expression.name) + "]+"
        pattern = f"^{letters}" if part.args["position"] == "LEADING" else f"{letters}$"
        return exp.Anonymous(
            this="REGEXP_REPLACE", expressions=[part.this, exp.convert(pattern), exp.convert("")]
        )
    is_padded = isinstance(part, exp.Cast) and isinstance(part.this, exp.Substring)  # An entry of a table.
    if is_padded and dialect in ("bigquery", "snowflake"):
        return exp.Cast(this=exp.Trim(this=part.this), to=part.to)
    return _for_sql_server(part) if dialect == "tsql" else part


def _for_sql_server(part: Any) -> Any:
    from sqlglot import exp

    if isinstance(part, exp.Alias) and isinstance(part.this.unnest(), exp.Predicate | exp.Connector):
        # A condition is no value there.
        return exp.alias_(exp.case().when(part.this, "1").else_("0"), part.alias)
    if isinstance(part, exp.Substring) and not part.args.get("length"):
        part.set("length", exp.convert(4000))
    if isinstance(part, exp.Anonymous) and part.name == "TEXT_OF":  # Style 121 is ISO's.
        return exp.Anonymous(
            this="CONVERT", expressions=[exp.var("NVARCHAR(4000)"), *part.expressions, exp.convert(121)]
        )
    if isinstance(part, exp.Length):  # LEN does not count spaces at the end.
        return exp.paren(exp.Length(this=exp.DPipe(this=part.this, expression=exp.convert("."))) - 1)
    if isinstance(part, exp.Literal) and part.is_string and not part.name.isascii():
        return exp.National(this=part.name)
    return part


def translated(query: str, dialect: Dialect) -> str:
    if not dialect.sqlglot:
        return query
    import sqlglot

    tree: Any = sqlglot.parse_one(query)
    # From the leaves up, so that each part is mended before it is moved into another.
    for part in reversed(list(tree.walk())):
        if (mended := _mended(part, dialect.sqlglot)) is not part:
            part.replace(mended)
    return str(tree.sql(dialect.sqlglot, copy=False, unsupported_level=sqlglot.ErrorLevel.RAISE)) + "\n"
