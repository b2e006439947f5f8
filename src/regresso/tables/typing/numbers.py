"""Numbers as people write them: decimal commas, thousands marks, currencies, percentages and units."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from regresso.tables.typing.distinct import Distinct
from regresso.tables.typing.labels import CURRENCY_CODES, shown
from regresso.tables.typing.request import Request

_CURRENCY = rf"(?:US|CA|AU|NZ|HK|[ACRS])?\p{{Sc}}|{CURRENCY_CODES}"
# Any word is a unit after a space. Without one only these are, since `1st` and `4WD` are labels.
_UNIT = (
    rf"{_CURRENCY}|%|°[CF]?|[kmμ]?g|lbs?|oz|[kcm]m|m[23]|ml|cc|ft|sqft|mph|km/h|kWh?|hp|ms|min"
    r"|[KMGT]B|[kKMB]"
)
_BEFORE = rf"^([-+(]? ?)({_CURRENCY}) ?"
_AFTER = rf"([0-9)])( ?(?:{_UNIT})| (?:sq\.? )?[\pL°][\pL/]*[23.]?)(\)?)$"
_CURRENCY_SIGNS = {"USD": "$", "US$": "$", "EUR": "€", "GBP": "£", "INR": "₹"}


def _grammar(mark: str, other: str) -> str:
    # The last grouping is the Indian one, 12,34,567.
    whole = (
        rf"[0-9]+|[1-9][0-9]{{0,2}}(?:[{other}' ][0-9]{{3}})+"
        rf"|[1-9][0-9]?(?:[{other}][0-9]{{2}})+[{other}][0-9]{{3}}"
    )
    return rf"^[-+]?(?:(?:{whole})(?:[{mark}][0-9]*)?|[{mark}][0-9]+)(?:[eE][-+]?[0-9]+)?$"


_GRAMMARS = (_grammar(".", ","), _grammar(",", "."))
# A number with a decimal mark, or a whole number with a thousands mark.
EITHER_WAY = r"^[-+]?[1-9][0-9]{0,2}[.,][0-9]{3}$"


@dataclass(frozen=True)
class Numbers:
    """`values` is NaN where a text is no number. `doubt` is one that the other decimal mark would change."""

    values: np.ndarray
    decimal: str | None
    unit: str
    in_words: bool
    doubt: int | None


def _split(texts: pl.Series) -> tuple[pl.Series, pl.Series]:
    """Each text's signed digits, and its unit."""
    texts = texts.str.replace_many(["−", "–", "’"], ["-", "-", "'"])
    units = texts.str.extract(_AFTER, 2).str.strip_chars().fill_null(texts.str.extract(_BEFORE, 2))
    digits = texts.str.replace(_BEFORE, "${1}").str.replace(_AFTER, "${1}${3}")
    # Accountants write a loss as (12) or 12-.
    digits = digits.str.replace(r"^\( ?([0-9.,' ]*[0-9]) ?\)$|^([0-9.,' ]+)-$|^- ", "-${1}${2}")
    return digits, units.fill_null("").replace(_CURRENCY_SIGNS)


def _fits(digits: pl.Series) -> tuple[np.ndarray, np.ndarray]:
    point, comma = (digits.str.contains(grammar).to_numpy() for grammar in _GRAMMARS)
    return point, comma


def any_number(texts: pl.Series) -> bool:
    return bool(np.any(_fits(_split(texts)[0])))


def any_unit(texts: list[str]) -> bool:
    return pl.Series(texts, dtype=pl.String).str.normalize("NFKC").str.contains(f"^(?:{_UNIT}|m|s|h)$").any()


def _outside_mark(request: Request, cell: str) -> str | None:
    """The decimal mark of a column that reads both ways: the file's, its dialect's, or training's."""
    point, comma = _fits(_split(pl.Series(request.origin.sample(), dtype=pl.String).str.strip_chars())[0])
    if (point > comma).any() != (comma > point).any():
        return "." if (point > comma).any() else ","
    written, delimiter = "," if "," in cell else ".", request.origin.delimiter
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


def parse_numbers(cells: Distinct, request: Request) -> Numbers:
    digits, units = _split(cells.texts)
    point, comma = _fits(digits)
    votes = cells.counts[point > comma].sum(), cells.counts[comma > point].sum()
    mark = request.origin.options.decimal or (None if not any(votes) else ".,"[int(votes[1] > votes[0])])
    doubt = None
    if mark is None and len(unsure := digits.str.contains(EITHER_WAY).arg_true()):
        mark = _outside_mark(request, cells.texts[unsure[0]])
        doubt = None if mark else unsure[0]
    valid = comma if mark == "," else point
    if not valid.any():
        return Numbers(np.full(len(valid), np.nan), mark, "", False, None)

    tally = pl.DataFrame({"unit": units, "rows": cells.counts}).filter(valid).group_by("unit").sum()
    money = pl.col("unit").str.contains(rf"^(?:{_CURRENCY})$")
    unit, is_money = (
        tally.select("unit", money.alias("money"), "rows").sort("money", "rows", "unit")[-1, :2].row(0)
    )
    digits = digits.str.replace_all("[.' ]" if mark == "," else "[,' ]", "").str.replace(",", ".")
    values = digits.cast(pl.Float64, strict=False)
    if unit == "%":  # Moving the exponent rounds once; dividing would round twice.
        values = (digits + "e-2").cast(pl.Float64, strict=False).fill_null(values / 100)
    # A currency sign may be left off, and zero needs no unit. Any other mixture is of unlike quantities.
    alike = (units == unit) | ((units == "") & ((values == 0).fill_null(False) | is_money))
    in_words = unit not in ("", "%") and not is_money
    if request.known and unit not in ("", request.known.unit) and (in_words or request.known.unit):
        trained = f"in {shown(request.known.unit)}" if request.known.unit else "without a unit"
        raise cells.error(
            request, (units == unit).to_numpy(), f"has another unit: the model was fitted {trained}."
        )
    return Numbers(np.where(valid & alike.to_numpy(), values.to_numpy(), np.nan), mark, unit, in_words, doubt)
