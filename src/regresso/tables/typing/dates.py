"""Dates and times as people write them, to days since 1970."""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from regresso.tables.table import EXCEL_1970, LIKELY_SERIALS
from regresso.tables.typing.distinct import DistinctCells
from regresso.tables.typing.labels import MONTHS, WEEKDAY
from regresso.tables.typing.request import Request

_MICROSECONDS_A_DAY = 86_400e6
# Excel's serials run from 1 to that of 9999-12-31. Serial 60 is a 29 February 1900 that never was.
_ALL_SERIALS = (1, 2_958_466)
_FALSE_LEAP_DAY = 60
# No date written as YYYYMMDD is smaller.
_LEAST_PACKED = 10_000_000

_MONTH = rf"({'|'.join(MONTHS)})(?:uary|ruary|ch|il|e|y|ust|t|tember|ober|ember)?\.?"
_DAY = r"([0-9]{1,2})(?:st|nd|rd|th|\.)?"
_YEAR = r"([0-9]{4}|[0-9]{2})"
_CENTURY_YEAR = r"((?:1[7-9]|20)[0-9]{2})"
_TIME = (
    r"(?:t|,? )(?P<hour>[01]?[0-9]|2[0-3]):(?P<minute>[0-5][0-9])(?::(?P<second>[0-5][0-9](?:[.,][0-9]+)?))?"
    r" ?(?P<am_pm>[ap]m)? ?(?:z|utc|gmt)?(?:(?P<offset_hours>[-+][0-9]{2}):?(?P<offset_minutes>[0-9]{2})?)?$"
)
# Forms whose order is not in doubt, rewritten as year|month|day.
_PLAIN_FORMS = (
    (r"^([0-9]{4})[-/.年] ?([0-9]{1,2})[-/.月] ?([0-9]{1,2})[.日]?$", "${1}|${2}|${3}"),
    (rf"^{_DAY}[-/ ]?{_MONTH},?[-/ ]?{_YEAR}$", "${3}|${2}|${1}"),
    (rf"^{_MONTH}[-/ ]{_DAY},?[-/ ]{_YEAR}$", "${3}|${1}|${2}"),
    (rf"^([0-9]{{4}})[-/ ]{_MONTH}[-/ ]{_DAY}$", "${1}|${2}|${3}"),
    (rf"^{_MONTH},?[-/ ]{_CENTURY_YEAR}$", "${2}|${1}|1"),
    (rf"^{_CENTURY_YEAR}(?:[-/]|m)([0-9]{{2}})$", "${1}|${2}|1"),
    (rf"^([0-9]{{1,2}})/{_CENTURY_YEAR}$", "${2}|${1}|1"),
    (rf"^{_CENTURY_YEAR}[- ]?(q[1-4])$|^(q[1-4])[- ]{_CENTURY_YEAR}$", "${1}${4}|${2}${3}|1"),
)
# Three numbers whose order must be found.
# A short year needs slashes or padding, or version 1.2.10 would be a date.
_THREE_NUMBERS = (
    r"^(?:[0-9]{1,2}[-/.] ?[0-9]{1,2}[-/.] ?[0-9]{4}"
    r"|[0-9]{1,2}/[0-9]{1,2}/[0-9]{2}|(?:[0-9]{2}[-.]){2}[0-9]{2})$"
)
_ORDERS = {"dmy": "${3}|${2}|${1}", "mdy": "${3}|${1}|${2}", "ymd": "${1}|${2}|${3}"}
_PACKED = r"^([12][0-9]{3})([0-9]{2})([0-9]{2})\.0$"
_ISO_FORMATS = ("%Y-%m-%d", "%Y-%m-%d %H:%M:%S%.f", "%Y-%m-%dT%H:%M:%S%.f", "%Y-%m-%dT%H:%M:%S%.fZ")


@dataclass(frozen=True)
class Dates:
    """A column's distinct texts as dates. `values` is NaN where a text is not one.

    `dotted` dates are like 31.01.2024. If nothing showed the `order` of day, month and year, `ambiguous` is the
    position of a text that another order would change.
    """

    values: np.ndarray
    order: str | None
    dotted: bool
    ambiguous: int | None


def _microseconds(moments: pl.Series) -> np.ndarray:
    return moments.dt.epoch("us").cast(pl.Float64).to_numpy()


def iso_days(cells: pl.Series) -> np.ndarray | None:
    """The days of a column that is wholly in one ISO form, which Polars parses directly; otherwise None."""
    first = cells.drop_nulls().head(1)
    if not first.str.contains("^[0-9]{4}-[0-9]{2}-[0-9]{2}").any():
        return None
    for form in _ISO_FORMATS:
        if first.str.to_datetime(form, strict=False).null_count() == 0:
            moments = cells.str.to_datetime(form, time_unit="us", strict=False)
            # The parser would also take 23-01-02 as a date in the year 23.
            if moments.null_count() == cells.null_count() and (moments.dt.year() >= 1000).all():
                return _microseconds(moments) / _MICROSECONDS_A_DAY
    return None


def _midnights(dates: pl.Series) -> np.ndarray:
    """Microseconds since 1970 of texts in the form year|month|day."""
    # Two-digit years fall in 1969 to 2068, as in POSIX.
    dates = dates.str.replace(r"^(69|[7-9][0-9])\|", "19${1}|").str.replace(r"^([0-9]{2})\|", "20${1}|")
    dates = dates.str.replace_many(
        [*MONTHS, "q1", "q2", "q3", "q4"], list(map(str, [*range(1, 13), 1, 4, 7, 10]))
    )
    return _microseconds(dates.str.extract(r"^[0-9]{4}\|.*", 0).str.to_date("%Y|%m|%d", strict=False))


def _time_of_day(texts: pl.Series) -> np.ndarray:
    """Microseconds after midnight, in UTC where an offset is given."""

    def part(name: str) -> pl.Expr:
        return pl.col(name).str.replace(",", ".").cast(pl.Float64).fill_null(0)

    am_pm = pl.col("am_pm")
    hour = pl.when(am_pm.is_null()).then(part("hour")).otherwise(part("hour") % 12 + 12 * (am_pm == "pm"))
    sign = pl.when(pl.col("offset_hours").str.starts_with("-")).then(-1).otherwise(1)
    minutes = 60 * (hour - part("offset_hours")) + part("minute") - sign * part("offset_minutes")
    parts = texts.str.extract_groups(_TIME).struct.unnest()
    return parts.select(((60 * minutes + part("second")) * 1e6).round()).to_series().to_numpy()


def _calendar_part(texts: pl.Series) -> pl.Series:
    """Each text without its time of day and its weekday."""
    return texts.str.replace(_TIME, "").str.replace(rf"^(?:{WEEKDAY})[a-z]*\.?,? ", "")


def _readings(dates: pl.Series) -> dict[str, np.ndarray]:
    """What each order makes of the dates that are three numbers with the year last."""
    parts = dates.str.extract(_THREE_NUMBERS, 0)
    three = r"^([0-9]+)[^0-9]+([0-9]+)[^0-9]+([0-9]+)$"
    return {order: _midnights(parts.str.replace(three, form)) for order, form in _ORDERS.items()}


def _possible_orders(readings: dict[str, np.ndarray]) -> list[str]:
    """The orders that read most cells."""
    valid = {order: days[~np.isnan(days)] for order, days in readings.items()}
    most = max(map(len, valid.values()))
    best = [order for order in valid if len(valid[order]) == most]
    # Most dates with a short year can also be read year first. That order stays possible only if it halves their span.
    if len(best) > 1 and "ymd" in best and not (most and 2 * np.ptp(valid["ymd"]) < np.ptp(valid[best[0]])):
        best.remove("ymd")
    return best


def _order_from_context(request: Request, dotted: bool) -> str | None:
    """The order of a column that reads both ways, from the other columns or training; with dots, day first."""
    sample = pl.Series(request.origin.sample(), dtype=pl.String).str.strip_chars().str.to_lowercase()
    readings = _readings(_calendar_part(sample))
    day_first, month_first = (~np.isnan(readings[order]) for order in ("dmy", "mdy"))
    if (day_first > month_first).any() != (month_first > day_first).any():
        return "dmy" if (day_first > month_first).any() else "mdy"
    known = request.known
    if known and known.date_order and (known.dotted or not dotted):
        return known.date_order
    return "dmy" if dotted else None


def _parse_three_numbers(dates: pl.Series, request: Request) -> Dates:
    """Dates that are three numbers whose order must be found, in microseconds."""
    readings = _readings(dates)
    dotted = "." in dates.filter(dates.str.contains(_THREE_NUMBERS))[0]
    best = _possible_orders(readings)
    order = request.origin.options.date_order
    trained = request.known.date_order if request.known else None
    if not order and trained == "ymd" and not np.isnan(readings["ymd"]).all():
        order = trained
    differs = np.any([np.abs(readings[other] - readings[best[0]]) > 0 for other in best], axis=0)
    if not order and differs.any():
        order = (
            (trained if trained in best else None) if "ymd" in best else _order_from_context(request, dotted)
        )
        if order not in best:
            return Dates(readings[best[0]], None, dotted, int(differs.argmax()))
        request.notes.append(f"Read the dates in `{request.name}` as {order}; --date-order sets the order.")
    order = order or (best[0] if len(best) == 1 else None)
    return Dates(readings[order or best[0]], order, dotted, None)


def _parse_plain_forms(dates: pl.Series) -> np.ndarray:
    for form, rewritten in _PLAIN_FORMS:
        dates = dates.str.replace(form, rewritten)
    return _midnights(dates)


def any_date(texts: pl.Series) -> bool:
    dates = _calendar_part(texts.str.to_lowercase())
    return dates.str.contains(_THREE_NUMBERS).any() or not np.isnan(_parse_plain_forms(dates)).all()


def parse_dates(cells: DistinctCells, request: Request) -> Dates:
    texts = cells.texts.str.to_lowercase()
    dates = _calendar_part(texts)
    found = Dates(_parse_plain_forms(dates), None, False, None)
    moments = found.values
    if dates.str.contains(_THREE_NUMBERS).any():
        found = _parse_three_numbers(dates, request)
        moments = np.where(np.isnan(moments), found.values, moments)
    if texts.str.contains(":", literal=True).any() and not np.isnan(moments).all():
        moments = moments + _time_of_day(texts)
    return replace(found, values=moments / _MICROSECONDS_A_DAY)


def numbered_days(numbers: np.ndarray, *, declared: bool) -> np.ndarray:
    """Excel serials and YYYYMMDD numbers. Unless `declared`, a serial must be a likely one."""
    numbers = numbers.astype(np.float64)
    low, high = _ALL_SERIALS if declared else LIKELY_SERIALS
    days = numbers - EXCEL_1970 + (numbers < _FALSE_LEAP_DAY)
    serials = np.where((numbers >= low) & (numbers < high), days, np.nan)
    if not (numbers >= _LEAST_PACKED).any():
        return serials
    packed = pl.Series(numbers).cast(pl.String).str.replace(_PACKED, "${1}|${2}|${3}")
    return np.where(np.isnan(serials), _midnights(packed) / _MICROSECONDS_A_DAY, serials)
