"""Numbers as people write them: decimal commas, thousands marks, currencies, percentages and units."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from regresso.tables.typing.distinct import DistinctCells
from regresso.tables.typing.labels import CURRENCY_CODES, shown
from regresso.tables.typing.request import Request

_CURRENCY = rf"(?:US|CA|AU|NZ|HK|[ACRS])?\p{{Sc}}|{CURRENCY_CODES}"
# Any word is a unit after a space. Without one only these are, since `1st` and `4WD` are labels.
_UNIT = (
    rf"{_CURRENCY}|%|°[CF]?|[kmμ]?g|lbs?|oz|[kcm]m|m[23]|ml|cc|ft|sqft|mph|km/h|kWh?|hp|ms|min"
    r"|[KMGT]B|[kKMB]"
)
_UNIT_BEFORE = rf"^([-+(]? ?)({_CURRENCY}) ?"
_UNIT_AFTER = rf"([0-9)])( ?(?:{_UNIT})| (?:sq\.? )?[\pL°][\pL/]*[23.]?)(\)?)$"
_CURRENCY_SIGNS = {"USD": "$", "US$": "$", "EUR": "€", "GBP": "£", "INR": "₹"}


def _grammar(mark: str, other: str) -> str:
    """The pattern of a number whose decimal mark is `mark`, and whose thousands may be marked by the `other`."""
    # The last grouping is the Indian one, 12,34,567.
    whole = (
        rf"[0-9]+|[1-9][0-9]{{0,2}}(?:[{other}' ][0-9]{{3}})+"
        rf"|[1-9][0-9]?(?:[{other}][0-9]{{2}})+[{other}][0-9]{{3}}"
    )
    return rf"^[-+]?(?:(?:{whole})(?:[{mark}][0-9]*)?|[{mark}][0-9]+)(?:[eE][-+]?[0-9]+)?$"


_GRAMMARS = (_grammar(".", ","), _grammar(",", "."))
# A number such as 1,234, whose mark could be for decimals or for thousands.
AMBIGUOUS_NUMBER = r"^[-+]?[1-9][0-9]{0,2}[.,][0-9]{3}$"


@dataclass(frozen=True)
class Numbers:
    """A column's distinct texts as numbers. `values` is NaN where a text is not one, or has another unit.

    `has_named_unit` says that the unit is neither money nor a percentage. If nothing showed the decimal mark,
    `ambiguous` is the position of a text that the other mark would change.
    `thousands` says that some have a mark for those.
    """

    values: np.ndarray
    decimal: str | None
    unit: str
    has_named_unit: bool
    ambiguous: int | None
    thousands: bool = False


def _digits_and_units(texts: pl.Series) -> tuple[pl.Series, pl.Series]:
    """Each text's signed digits, and its unit."""
    texts = texts.str.replace_many(["−", "–", "’"], ["-", "-", "'"])
    units = texts.str.extract(_UNIT_AFTER, 2).str.strip_chars().fill_null(texts.str.extract(_UNIT_BEFORE, 2))
    digits = texts.str.replace(_UNIT_BEFORE, "${1}").str.replace(_UNIT_AFTER, "${1}${3}")
    # Accountants write a loss as (12) or 12-.
    digits = digits.str.replace(r"^\( ?([0-9.,' ]*[0-9]) ?\)$|^([0-9.,' ]+)-$|^- ", "-${1}${2}")
    return digits, units.fill_null("").replace(_CURRENCY_SIGNS)


def _valid_by_mark(digits: pl.Series) -> tuple[np.ndarray, np.ndarray]:
    """Which texts are numbers if the decimal mark is a point, and which if it is a comma."""
    point, comma = (digits.str.contains(grammar).to_numpy() for grammar in _GRAMMARS)
    return point, comma


def any_number(texts: pl.Series) -> bool:
    return bool(np.any(_valid_by_mark(_digits_and_units(texts)[0])))


def any_unit(texts: list[str]) -> bool:
    return pl.Series(texts, dtype=pl.String).str.normalize("NFKC").str.contains(f"^(?:{_UNIT}|m|s|h)$").any()


def _mark_from_context(request: Request, cell: str) -> str | None:
    """The decimal mark of a column that reads both ways, from the other columns, the delimiter or training."""
    point, comma = _valid_by_mark(
        _digits_and_units(pl.Series(request.origin.sample(), dtype=pl.String).str.strip_chars())[0]
    )
    if (point > comma).any() != (comma > point).any():
        return "." if (point > comma).any() else ","
    written = "," if "," in cell else "."
    delimiter = request.origin.delimiter
    trained = request.known.decimal if request.known else None
    mark: str | None
    if (delimiter, written) in ((",", "."), (";", ",")):
        mark = written
    else:
        mark = trained or ("." if delimiter == "," or (written == "." and delimiter != ";") else None)
    if mark and (delimiter == ";" or "," in (mark, written)):
        request.notes.append(
            f"Read {shown(cell)} in `{request.name}` with `{mark}` as the decimal mark; --decimal sets it."
        )
    return mark


def parse_numbers(cells: DistinctCells, request: Request) -> Numbers:
    digits, units = _digits_and_units(cells.texts)
    point, comma = _valid_by_mark(digits)
    # Each row that only one mark can read is a vote for that mark.
    for_point = cells.counts[point & ~comma].sum()
    for_comma = cells.counts[comma & ~point].sum()
    mark = request.origin.options.decimal
    if not mark and (for_point or for_comma):
        mark = "," if for_comma > for_point else "."
    ambiguous = None
    if mark is None and len(unsure := digits.str.contains(AMBIGUOUS_NUMBER).arg_true()):
        mark = _mark_from_context(request, cells.texts[unsure[0]])
        ambiguous = None if mark else unsure[0]
    valid = comma if mark == "," else point
    if not valid.any():
        return Numbers(np.full(len(valid), np.nan), mark, "", False, None)

    # The column's unit is its commonest currency or, if it has none, its commonest unit.
    tally = pl.DataFrame({"unit": units, "rows": cells.counts}).filter(valid).group_by("unit").sum()
    money = pl.col("unit").str.contains(rf"^(?:{_CURRENCY})$")
    unit, is_money = (
        tally.select("unit", money.alias("money"), "rows").sort("money", "rows", "unit")[-1, :2].row(0)
    )
    grouping = "[.' ]" if mark == "," else "[,' ]"
    thousands = digits.filter(valid).str.contains(grouping).any()
    digits = digits.str.replace_all(grouping, "").str.replace(",", ".")
    values = digits.cast(pl.Float64, strict=False)
    if unit == "%":  # Moving the exponent rounds once; dividing would round twice.
        values = (digits + "e-2").cast(pl.Float64, strict=False).fill_null(values / 100)
    # A currency sign may be left off, and zero needs no unit. Any other mixture is of unlike quantities.
    alike = (units == unit) | ((units == "") & ((values == 0).fill_null(False) | is_money))
    has_named_unit = unit not in ("", "%") and not is_money
    if request.known and unit not in ("", request.known.unit) and (has_named_unit or request.known.unit):
        trained = f"in {shown(request.known.unit)}" if request.known.unit else "without a unit"
        raise cells.error(
            request, (units == unit).to_numpy(), f"has another unit: the model was fitted {trained}."
        )
    if request.known and unit == "%" and not request.known.unit and request.known.exceeds_one:
        problem = (
            "has a % sign, but the model was fitted on plain numbers above 1 here. Write it as those were."
        )
        raise cells.error(request, (units == unit).to_numpy(), problem)
    found = np.where(valid & alike.to_numpy(), values.to_numpy(), np.nan)
    return Numbers(found, mark, unit, has_named_unit, ambiguous, thousands)
