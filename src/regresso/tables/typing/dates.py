"""Dates and times as people write them, to days since 1970."""

import re
from dataclasses import dataclass, replace
from datetime import date

import numpy as np
import polars as pl

from regresso.tables.table import POSIX_FIRST_YEAR
from regresso.tables.typing.distinct import DistinctCells
from regresso.tables.typing.labels import MONTHS, WEEKDAY
from regresso.tables.typing.request import Request
from regresso.tables.zones import offsets_at, zone_with

_MICROSECONDS_A_DAY = 86_400e6
# Two-digit years reach this many years ahead, and further if they run on with no gap this long.
_YEARS_AHEAD = 10
_DAYS_IN_ANY_MONTH = 28
_BIRTH = re.compile(r"(?i)birth|born|(?<![a-z])dob(?![a-z])|geburt|naissance|nacimiento")

_MONTH = rf"({'|'.join(MONTHS)})(?:uary|ruary|ch|il|e|y|ust|t|tember|ober|ember)?\.?"
_DAY = r"([0-9]{1,2})(?:st|nd|rd|th|\.)?"
_YEAR = r"([0-9]{4}|[0-9]{2})"
_CENTURY_YEAR = r"((?:1[7-9]|20)[0-9]{2})"
_TIME = (
    r"(?:t|,? )(?P<hour>[01]?[0-9]|2[0-3]):(?P<minute>[0-5][0-9])(?::(?P<second>[0-5][0-9](?:[.,][0-9]+)?))?"
    r" ?(?P<am_pm>[ap]m)? ?(?P<utc>z|utc|gmt)?(?:(?P<offset_hours>[-+][0-9]{2}):?(?P<offset_minutes>[0-9]{2})?)?$"
)
# Forms whose order is not in doubt, rewritten as year|month|day.
_PLAIN_FORMS = (
    (r"^([0-9]{4})[-/.年] ?([0-9]{1,2})[-/.月] ?([0-9]{1,2})[.日]?$", "${1}|${2}|${3}"),
    (rf"^{_DAY}[-/ ]?{_MONTH},?[-/ ]?{_YEAR}$", "${3}|${2}|${1}"),
    (rf"^{_MONTH}[-/ ]{_DAY},?[-/ ]{_YEAR}$", "${3}|${1}|${2}"),
    (rf"^([0-9]{{4}})[-/ ]{_MONTH}[-/ ]{_DAY}$", "${1}|${2}|${3}"),
    (rf"^{_MONTH},?[-/ ]{_CENTURY_YEAR}$", "${2}|${1}|1"),
    (rf"^{_CENTURY_YEAR}[-/ ]?{_MONTH}$", "${1}|${2}|1"),
    (rf"^{_CENTURY_YEAR}(?:[-/]| ?m)([0-9]{{2}})$", "${1}|${2}|1"),
    (rf"^([0-9]{{1,2}})[-/.]{_CENTURY_YEAR}$", "${2}|${1}|1"),
    (rf"^{_CENTURY_YEAR}([0-9]{{2}})([0-9]{{2}})t$", "${1}|${2}|${3}"),
    (rf"^{_CENTURY_YEAR}[- ]?(q[1-4])$|^(q[1-4])[- ]{_CENTURY_YEAR}$", "${1}${4}|${2}${3}|1"),
)
# As in Mar-02, which may also be the second of March.
_SHORT_MONTH = rf"^{_MONTH}[-/ ]'?([0-9]{{2}})$"
DOTTED_MONTH = rf"^(?:0[1-9]|1[0-2])\.{_CENTURY_YEAR}$"
_WEEK = rf"^{_CENTURY_YEAR}[- ]?w([0-9]{{1,2}})(?:-?([1-7]))?$"
# ISO's basic form, as in 20141013T093000.
_BASIC_TIME = r"^([0-9]{8})[t ]([0-9]{2}):?([0-9]{2}):?([0-9]{2})?"
# Three numbers whose order must be found.
# A short year needs slashes or padding, or version 1.2.10 would be a date.
_THREE_NUMBERS = (
    r"^(?:[0-9]{1,2}[-/.] ?[0-9]{1,2}[-/.] ?[0-9]{4}"
    r"|[0-9]{1,2}/[0-9]{1,2}/[0-9]{2}|(?:[0-9]{2}[-.]){2}[0-9]{2})$"
)
_ORDERS = {"dmy": "${3}|${2}|${1}", "mdy": "${3}|${1}|${2}", "ymd": "${1}|${2}|${3}"}
_ISO_FORMATS = ("%Y-%m-%d", "%Y-%m-%d %H:%M:%S%.f", "%Y-%m-%dT%H:%M:%S%.f", "%Y-%m-%dT%H:%M:%S%.fZ")


@dataclass(frozen=True)
class Dates:
    """A column's distinct texts as dates. `values` is NaN where a text is not one.

    `dotted` dates are like 31.01.2024. If nothing showed the `order` of day, month and year, `ambiguous` is the
    position of a text that another order would change. `zone` and `first_year` are as in `ColumnType`.
    """

    values: np.ndarray
    order: str | None
    dotted: bool
    ambiguous: int | None
    first_year: int | None = None
    zone: str = ""


def _microseconds(moments: pl.Series) -> np.ndarray:
    return moments.dt.epoch("us").cast(pl.Float64).to_numpy()


def iso_days(cells: pl.Series, zone: str) -> np.ndarray | None:
    """The days of a column that is wholly in one ISO form, which Polars parses directly; otherwise None."""
    first = cells.drop_nulls().head(1)
    if not first.str.contains("^[0-9]{4}-[0-9]{2}-[0-9]{2}").any():
        return None
    for form in _ISO_FORMATS:
        if first.str.to_datetime(form, strict=False).null_count() == 0:
            moments = cells.str.to_datetime(form, time_unit="us", strict=False)
            # The parser would also take 23-01-02 as a date in the year 23.
            if moments.null_count() == cells.null_count() and (moments.dt.year() >= 1000).all():
                found = _microseconds(moments)
                ahead = 1e6 * offsets_at(found / 1e6, zone) if zone and form.endswith("Z") else 0
                return (found + ahead) / _MICROSECONDS_A_DAY
    return None


def _first_year(dates: pl.Series, request: Request) -> int | None:
    """Where the century starts that holds the two-digit years among texts in the form year|month|day."""
    years = dates.str.extract(r"^([0-9]{2})\|").drop_nulls().unique().cast(pl.Int64).to_numpy()
    if not len(years):
        return None
    if request.known:
        return request.known.first_year or POSIX_FIRST_YEAR
    if _BIRTH.search(request.name):
        return date.today().year - 99
    first = date.today().year + _YEARS_AHEAD - 99
    years = np.sort(first + (years - first) % 100)
    gaps = np.diff(years, append=years[0] + 100)
    if gaps[-1] < _YEARS_AHEAD and gaps[-1] < gaps.max():
        # That century would cut a run of years in two, so the shorter end joins the longer.
        before, after = years[gaps.argmax() :][:2].tolist()
        return before + 1 if before - years[0] < years[-1] - after else after - 100
    return first


def _midnights(dates: pl.Series, first_year: int | None = None) -> np.ndarray:
    """Microseconds since 1970 of texts in the form year|month|day."""
    first = first_year or POSIX_FIRST_YEAR
    short = dates.str.extract(r"^([0-9]{2})\|").cast(pl.Int64)
    if short.count():
        dates = ((first + (short - first) % 100).cast(pl.String) + dates.str.slice(2)).fill_null(dates)
    dates = dates.str.replace_many(
        [*MONTHS, "q1", "q2", "q3", "q4"], list(map(str, [*range(1, 13), 1, 4, 7, 10]))
    )
    return _microseconds(dates.str.extract(r"^[0-9]{4}\|.*", 0).str.to_date("%Y|%m|%d", strict=False))


def _times(texts: pl.Series) -> tuple[np.ndarray, np.ndarray]:
    """Microseconds after midnight as they are written, and each text's offset from UTC in seconds, or NaN."""

    def part(name: str) -> pl.Expr:
        return pl.col(name).str.replace(",", ".").cast(pl.Float64).fill_null(0)

    am_pm = pl.col("am_pm")
    hour = pl.when(am_pm.is_null()).then(part("hour")).otherwise(part("hour") % 12 + 12 * (am_pm == "pm"))
    sign = pl.when(pl.col("offset_hours").str.starts_with("-")).then(-1).otherwise(1)
    is_zoned = pl.coalesce("utc", "offset_hours").is_not_null()
    parts = texts.str.extract_groups(_TIME).struct.unnest()
    found = parts.select(
        time=((3600 * hour + 60 * part("minute") + part("second")) * 1e6).round(),
        offset=pl.when(is_zoned).then(3600 * part("offset_hours") + 60 * sign * part("offset_minutes")),
    )
    return found["time"].to_numpy(), found["offset"].to_numpy()


def _on_local_clocks(written: np.ndarray, offsets: np.ndarray, request: Request) -> tuple[np.ndarray, str]:
    """Times in one zone, and that zone: the model's, or else the one that has these offsets."""
    is_zoned = ~np.isnan(written + offsets)
    zone = request.known.zone if request.known else ""
    if not is_zoned.any():
        return written, zone
    moments = written / 1e6 - offsets
    if not request.known:
        found = zone_with(moments[is_zoned], offsets[is_zoned])
        if found is None:
            request.notes.append(f"Read `{request.name}` in UTC, as its offsets are those of several places.")
        zone = found or ""
    return np.where(is_zoned, written + 1e6 * (offsets_at(moments, zone) - offsets), written), zone


def _lowered(texts: pl.Series) -> pl.Series:
    """In lower case, and with colons in any time of day. A packed date keeps a `t`, which tells it from a number."""
    return (
        texts.str.to_lowercase()
        .str.replace(_BASIC_TIME, "${1}t ${2}:${3}:${4}")
        .str.replace(r"(:[0-9]{2}):($|[^0-9])", "${1}${2}")
    )


def _calendar_part(texts: pl.Series) -> pl.Series:
    """Each text without its time of day and its weekday."""
    return texts.str.replace(_TIME, "").str.replace(rf"^(?:{WEEKDAY})[a-z]*\.?,? ", "")


def _in_order(dates: pl.Series, order: str) -> pl.Series:
    """The dates that are three numbers as year|month|day, and null for the others."""
    three = r"^([0-9]+)[^0-9]+([0-9]+)[^0-9]+([0-9]+)$"
    return dates.str.extract(_THREE_NUMBERS, 0).str.replace(three, _ORDERS[order])


def _readings(dates: pl.Series) -> dict[str, np.ndarray]:
    """What each order makes of the dates that are three numbers."""
    return {order: _midnights(_in_order(dates, order)) for order in _ORDERS}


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


def _find_order(dates: pl.Series, request: Request) -> tuple[str, Dates]:
    """The order in which to read the dates that are three numbers, and what is to be remembered of it."""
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
            return best[0], Dates(readings[best[0]], None, dotted, int(differs.argmax()))
        request.notes.append(f"Read the dates in `{request.name}` as {order}; --date-order sets the order.")
    order = order or (best[0] if len(best) == 1 else None)
    return order or best[0], Dates(readings[order or best[0]], order, dotted, None)


def _in_plain_forms(dates: pl.Series) -> pl.Series:
    """The dates whose order is not in doubt as year|month|day. The other texts are left."""
    for form, rewritten in _PLAIN_FORMS:
        dates = dates.str.replace(form, rewritten)
    if dates.str.contains(_WEEK).any():
        # A week without its day stands for its Monday.
        weeks = (
            dates.str.extract(_WEEK, 0).str.replace(_WEEK, "${1} ${2} ${3}1").str.replace("([1-7])1$", "${1}")
        )
        dates = weeks.str.to_date("%G %V %u", strict=False).dt.strftime("%Y|%m|%d").fill_null(dates)
    return dates


def _lack_years(dates: pl.Series) -> bool:
    """Whether texts such as Mar-02 count days. They count years if those make a run, and a shorter one than days."""
    names, digits = (dates.str.extract(_SHORT_MONTH, group).drop_nulls() for group in (1, 2))
    months, numbers = (
        names.replace_strict(MONTHS, range(12), return_dtype=pl.Int64).to_numpy(),
        digits.cast(pl.Int64).to_numpy(),
    )
    if not len(numbers) or numbers.min() < 1 or numbers.max() > 31:
        return False
    distinct = len(np.unique(numbers))
    return bool(
        max(distinct, numbers.min()) >= _DAYS_IN_ANY_MONTH  # Every day of a month, or only months' last days.
        or 2 * distinct <= np.ptp(numbers)
        or np.ptp(12 * numbers + months) > np.ptp(31 * months + numbers)
    )


def any_date(texts: pl.Series) -> bool:
    dates = _calendar_part(_lowered(texts))
    return (
        dates.str.contains(f"{_THREE_NUMBERS}|{_SHORT_MONTH}").any()
        or not np.isnan(_midnights(_in_plain_forms(dates))).all()
    )


def parse_dates(cells: DistinctCells, request: Request) -> Dates:
    texts = _lowered(cells.texts)
    written = _calendar_part(texts)
    dates = _in_plain_forms(written)
    if request.kind or not _lack_years(dates):
        dates = dates.str.replace(_SHORT_MONTH, "${2}|${1}|1")
    found = Dates(np.empty(0), None, False, None)
    if written.str.contains(_THREE_NUMBERS).any():
        order, found = _find_order(written, request)
        dates = _in_order(written, order).fill_null(dates)
    first_year = _first_year(dates, request)
    moments, zone = _midnights(dates, first_year), request.known.zone if request.known else ""
    if texts.str.contains(":", literal=True).any() and not np.isnan(moments).all():
        times, offsets = _times(texts)
        moments, zone = _on_local_clocks(moments + times, offsets, request)
    return replace(found, values=moments / _MICROSECONDS_A_DAY, first_year=first_year, zone=zone)
