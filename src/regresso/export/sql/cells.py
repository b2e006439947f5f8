"""How a query reads a cell, whether the database holds it as a number, a date or text. What it cannot read stops it."""

from collections import defaultdict

from regresso.data.schema import ColumnSchema
from regresso.export.spellings import SPACES, absent, codes, has_number_levels, marks_of
from regresso.export.sql.dialects import Dialect
from regresso.export.sql.words import bisect, case, double, literal, match, name, real, replaced
from regresso.tables.table import (
    CLOCK,
    CLOCK_UNITS,
    EXCEL_1970,
    LIKELY_SERIALS,
    MINUTES_SECONDS,
    POSIX_FIRST_YEAR,
)
from regresso.tables.zones import clock_changes

DIGITS = "0123456789"
# How each engine writes 3 February 2001. SQLite, which has no dates, gives the year.
_DATE_STYLE = "CAST(CAST('2001-02-03' AS DATE) AS TEXT)"


def _after(text: str, letters: str = DIGITS) -> str:
    return f"LTRIM({text}, '{letters}')"


def _leading(text: str, letters: str = DIGITS) -> str:
    return f"SUBSTR({text}, 1, LENGTH({text}) - LENGTH({_after(text, letters)}))"


def _next(text: str) -> str:
    """What follows the first run of digits and the character after it."""
    return f"SUBSTR({_after(text)}, 2)"


def _two(digits: str) -> str:
    return f"SUBSTR('00' || {digits}, LENGTH({digits}) + 1, 2)"


def _whole(digits: str) -> str:
    return double(f"'0' || {digits}")


def _is_number(text: str) -> str:
    """SQLite and MySQL would read as much of a cell as is a number, and ignore the rest."""
    return f"{_after(replaced(_after(text, '+-'), ('e-', ''), ('e+', '')), DIGITS + '.e')} = ''"


def _seconds(iso: str) -> str:
    """Since 1970, on the clock on which an ISO date and time is written."""

    def field(start: int, length: int = 2) -> str:
        return _whole(f"SUBSTR({iso}, {start}, {length})")

    early = f"CASE WHEN {field(6)} < 3 THEN 1 ELSE 0 END"
    year, month = f"({field(1, 4)} - {early})", f"({field(6)} + 12 * {early} - 3)"
    leaps = f"FLOOR({year} / 4) - FLOOR({year} / 100) + FLOOR({year} / 400)"
    days = f"365 * {year} + {leaps} + FLOOR((153 * {month} + 2) / 5) + {field(9)} - 719469"
    seconds = _whole(_leading(_after(f"SUBSTR({iso}, 17)", ":"), DIGITS + "."))
    return f"({days}) * 86400 + ({field(12)} * 60 + {field(15)}) * 60 + {seconds}"


class Cells:
    """Writes the readings of columns. `stages` collects the steps that they need, each after those that it uses."""

    def __init__(self, dialect: Dialect, prefix: str) -> None:
        self.dialect, self.prefix = dialect, prefix
        self.stages: dict[int, list[str]] = defaultdict(list)
        self.count = 0

    def step(self, expression: str, stage: int) -> str:
        """Compute the expression under a name, which later stages may use."""
        self.count += 1
        self.stages[stage].append(f"{expression} AS {self.prefix}{self.count}")
        return f"{self.prefix}{self.count}"

    def reading(self, column: ColumnSchema) -> tuple[str, int]:
        """The column's value or code, and the first stage that can compute it."""
        if column.type.kind == "text":
            return self._code(column)
        if column.type.kind == "date":
            return self._days(column)
        return self._duration(column) if column.type.unit in CLOCK_UNITS else self._number(column)

    def _cell(self, column: ColumnSchema) -> str:
        # Qualified, because SQLite takes an unknown name in double quotes for a string.
        return f"data.{name(column.name)}"

    def _lowered(self, text: str) -> str:
        return f"LOWER({replaced(text, ('I', 'i'))})"  # Under a Turkish collation, I would lose its dot.

    def _text(self, column: ColumnSchema) -> str:
        form = (column.type.kind == "date" and self.dialect.date_text) or self.dialect.text
        return self._lowered(f"TRIM({form.format(self._cell(column))})")

    def _checked(self, column: ColumnSchema, text: str, *branches: tuple[str, str]) -> str:
        """NULL for a missing cell, or else the first of the `branches` that can read it."""
        # Not IN, which DuckDB would plan as a join for each column.
        words = literal(f"|{'|'.join(absent(column))}|")
        is_absent = f"REPLACE({words}, '|' || COALESCE({text}, '') || '|', '') <> {words}"
        message = f"{literal(f'regresso cannot read a cell of {column.name}: ')} || {text}"
        return case((is_absent, "NULL"), *branches, otherwise=self.dialect.failure.format(message))

    def _number(self, column: ColumnSchema) -> tuple[str, int]:
        kind, cell = column.type, self._cell(column)
        if kind.zero:
            text = self.step(self._text(column), 0)
            whole = f"CAST({cell} AS DECIMAL(38, 0))"
            # SQLite's integers end at 2^63, and it would round a longer one.
            is_exact = f"{_after(text, DIGITS + '-')} = '' AND {whole} + 1 <> {whole}"
            return self._checked(column, text, (is_exact, double(f"{whole} - {kind.zero}"))), 1
        if not (marks := marks_of(kind)):
            text = self._text(column)
            return self._checked(column, text, (_is_number(text), double(cell))), 0
        text = self.step(self._text(column), 0)
        bare = self.step(replaced(text, *marks), 1)
        is_plain, unsigned = f"{_is_number(text)} AND {text} NOT LIKE '%.%.%'", _after(text, "+-")
        branches = [(is_plain, double(cell))]
        if kind.thousands and kind.decimal == ",":
            # As text, 1.234 is over a thousand. But the database may also hold it as the number that it seems.
            unsure = f"{is_plain} AND {_next(unsigned)} LIKE '___' AND {unsigned} NOT LIKE '0%'"
            failure = self.dialect.failure.format(f"'regresso cannot tell the decimal mark of ' || {text}")
            branches.insert(0, (unsure, failure))
        other_marks = ["%,%.%"] if kind.decimal == "," else ["%.%,%", "%,_", "%,__"]
        is_dressed = [
            _is_number(bare),
            f"{_after(bare, '+-.')} <> ''",
            *(f"{text} NOT LIKE '{x}'" for x in other_marks),
        ]
        scale = f" / CASE WHEN REPLACE({text}, '%', '') = {text} THEN 1 ELSE 100 END" * (kind.unit == "%")
        return self._checked(column, text, *branches, (" AND ".join(is_dressed), double(bare) + scale)), 2

    def _duration(self, column: ColumnSchema) -> tuple[str, int]:
        """From h:mm:ss, after any whole days, as PostgreSQL and DuckDB write an interval.

        A plain number is refused, since pandas stores a duration as one in a unit of its own.
        """
        text = self.step(self._text(column), 0)
        has_days = f"{text} LIKE '% day%'"
        rest = case((has_days, _after(_after(text), " days,")), otherwise=text)
        clock = self.step(case((f"{rest} = ''", "'0:00:00'"), otherwise=rest), 1)
        whole_days = case((has_days, _whole(_leading(text))), otherwise="0")
        first, second = _whole(_leading(clock)), _next(clock)
        full = f"{first} * 3600 + {_whole(_leading(second))} * 60 + {_whole(_next(second))}"
        pair = f"({first} * 60 + {_whole(second)}) * {1 if column.type.unit == MINUTES_SECONDS else 60}"
        is_clock = f"{_after(clock, DIGITS + ':.')} = '' AND {clock} LIKE"
        branches = [(f"{is_clock} '%:__:__%'", f"{whole_days} + ({full}) / 86400")]
        if column.type.unit != CLOCK:
            branches.append((f"{is_clock} '%:__%'", f"{pair} / 86400"))
        return self._checked(column, text, *branches), 2

    def _three_numbers(self, column: ColumnSchema, text: str) -> list[tuple[str, str]]:
        """Branches for dates such as 1/31/24 9:30, in the order of training or else of PostgreSQL's DateStyle."""
        order, second = column.type.date_order, _next(text)
        third = _next(second)
        fields = dict(zip(order or "mdy", map(_leading, (text, second, third))))
        is_such = f"{third} <> '' AND LENGTH({_leading(text)}) < 3 AND {_leading(third)} <> ''"
        clock = f"TRIM({_after(third)})"
        time = case((f"{clock} LIKE '_:%'", f"' 0' || {clock}"), otherwise=f"' ' || {clock}")
        first = column.type.first_year or POSIX_FIRST_YEAR
        short = f"{first} + (CAST({fields['y']} AS INTEGER) + {-first % 100}) % 100"
        year = case((f"LENGTH({fields['y']}) = 2", f"CAST({short} AS TEXT)"), otherwise=fields["y"])
        month, day = fields["m"], fields["d"]
        if self.dialect.has_date_styles:
            # Where the setting and the model disagree, a date and its text cannot be told apart.
            styles = {"dmy": f"{_DATE_STYLE} LIKE '03%'", "mdy": f"{_DATE_STYLE} LIKE '02%'"}
            others = " OR ".join(test for style, test in styles.items() if style != order)
            is_such += f" AND NOT ({others})" if order else f" AND ({others})"
            if not order:
                month, day = (case((styles["dmy"], b), otherwise=a) for a, b in [(month, day), (day, month)])
        elif not order:
            return []
        return [(is_such, f"{year} || '-' || {_two(month)} || '-' || {_two(day)} || {time}")]

    def _iso(self, column: ColumnSchema, text: str) -> str:
        """The date in ISO form, if it is in another that needs no month's name."""

        def part(start: int, length: int) -> str:
            return f"SUBSTR({text}, {start}, {length})"

        def quarter(digit: str) -> str:
            months = " ".join(f"WHEN '{at + 1}' THEN '-{3 * at + 1:02}-01'" for at in range(4))
            return f"CASE {digit} {months} END"

        def packed(length: int) -> str:
            return f"LENGTH({_leading(text)}) = {length} AND {_after(text)} IN ('', '.0', 't000000')"

        def like(*patterns: str) -> str:
            return " OR ".join(f"{text} LIKE '{pattern}'" for pattern in patterns)

        year = part(1, 4)
        return case(
            (like("____-__-__%"), text),
            *self._three_numbers(column, text),
            (
                like("____/__/__%", "____.__.__%"),
                f"{year} || '-' || {part(6, 2)} || '-' || SUBSTR({text}, 9)",
            ),
            (packed(8), f"{year} || '-' || {part(5, 2)} || '-' || {part(7, 2)}"),
            (packed(6), f"{year} || '-' || {part(5, 2)} || '-01'"),
            (like("____q_", "_____q_"), f"{year} || {quarter(f'SUBSTR({text}, LENGTH({text}), 1)')}"),
            (like("q______"), f"{part(4, 4)} || {quarter(part(2, 1))}"),
            (like("____-__", "____/__", "____m__"), f"{year} || '-' || {part(6, 2)} || '-01'"),
            (like("__.____", "__/____", "__-____"), f"{part(4, 4)} || '-' || {part(1, 2)} || '-01'"),
            otherwise="''",
        )

    def _days(self, column: ColumnSchema) -> tuple[str, int]:
        text = self.step(self._text(column), 0)
        iso = self.step(self._iso(column, text), 1)
        zone = self.step(
            replaced(_after(f"SUBSTR({iso}, 17)", DIGITS + ":. "), (":", ""), ("utc", "z"), ("gmt", "z")), 2
        )
        is_iso = " AND ".join([
            f"{iso} LIKE '____-__-__%'",
            _after(f"SUBSTR({iso}, 1, 10)", DIGITS + "-") + " = ''",
            f"SUBSTR({iso}, 6, 2) BETWEEN '01' AND '12'",
            f"(RTRIM(SUBSTR({iso}, 11)) = '' OR SUBSTR({iso}, 12) LIKE '__:__%')",
            f"({zone} IN ('', 'z') OR {_after(zone, DIGITS + '+-')} = '')",
        ])  # fmt: skip
        hours, minutes = (_whole(f"SUBSTR({zone}, {at}, 2)") for at in (2, 4))
        ahead = f"CASE WHEN {zone} LIKE '-%' THEN -60 ELSE 60 END * ({hours} * 60 + {minutes})"
        seconds = self.step(f"CASE WHEN {is_iso} THEN {_seconds(iso)} - {ahead} END", 3)
        local = seconds
        if column.type.zone:
            changes, offsets = (values.tolist() for values in clock_changes(column.type.zone))
            offset = bisect(seconds, list(map(real, changes)), lambda at: real(offsets[at]))
            local += " + " + case((f"{zone} = ''", "0"), otherwise=offset)
        low, high = LIKELY_SERIALS
        is_serial = (
            f"{_after(text, DIGITS + '.')} = '' AND {text} NOT LIKE '%.%.%' AND LENGTH({_leading(text)}) = 5"
        )
        is_serial += f" AND {text} BETWEEN '{low}' AND '{high}'"
        found = (
            (f"{seconds} IS NOT NULL", f"({local}) / 86400"),
            (is_serial, f"{double(text)} - {EXCEL_1970}"),
        )
        return self._checked(column, text, *found), 4

    def _code(self, column: ColumnSchema) -> tuple[str, int]:
        text = f"COALESCE({self.dialect.text.format(self._cell(column))}, '')"
        # Spaces become pairs of brackets, and the brackets between them go, which leaves one pair for a run.
        runs = (" ", "⟦⟧"), ("⟧⟦", ""), ("⟦⟧", " ")
        has_breaks = any("\n" in spelling or "\r" in spelling for spelling in column.spellings)
        spaces = SPACES if has_breaks else SPACES.replace("\r", "")
        text = f"TRIM({replaced(text, *((space, ' ') for space in spaces), *runs)})"
        if (
            has_breaks
        ):  # The engines share no other way to write a line break, and an editor may change this one.
            failure = self.dialect.failure.format(
                f"'regresso needs the line breaks of its query unchanged: ' || {text}"
            )
            text = case(("'\n' <> '\r' AND LENGTH('\n\r') = 2", text), otherwise=f"CAST({failure} AS TEXT)")
        exact, lowered = codes(column)
        if not (exact or has_number_levels(column)):
            return match(self.step(self._lowered(text), 0), lowered), 1
        text = self.step(text, 0)
        key = self._lowered(text)
        if has_number_levels(column):
            is_decimal = (
                f"{text} LIKE '%_._%' AND {_after(text, DIGITS + '-.')} = '' AND {text} NOT LIKE '%.%.%'"
            )
            key = case((is_decimal, f"RTRIM(RTRIM({text}, '0'), '.')"), otherwise=key)
        found = match(self.step(key, 1), lowered)
        return (f"COALESCE(NULLIF({match(text, exact)}, 0), {found})" if exact else found), 2
