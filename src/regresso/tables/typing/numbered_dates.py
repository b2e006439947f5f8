"""Dates that are written as one number: Excel's serials, YYYYMMDD and YYYYMM."""

import numpy as np

from regresso.tables.table import EXCEL_1970

# Excel's serials run from 1 to that of 9999-12-31. Serial 60 is a 29 February 1900 that never was.
ALL_SERIALS = (1, 2_958_466)
_FALSE_LEAP_DAY = 60
# Years are taken from 1800 to 2199. As a serial, such a YYYYMM would lie after the year 2390.
FIRST_PACKED_MONTH, LAST_PACKED_MONTH = 180_001, 219_912


def numbered_days(numbers: np.ndarray, serials: tuple[int, int]) -> np.ndarray:
    """Days since 1970, or NaN. A number is taken for a serial only within the range `serials`."""
    numbers = numbers.astype(np.float64)
    is_serial = (numbers >= serials[0]) & (numbers < serials[1])
    found = np.where(is_serial, numbers - EXCEL_1970 + (numbers < _FALSE_LEAP_DAY), np.nan)
    packed = np.where(numbers <= LAST_PACKED_MONTH, 100 * numbers + 1, numbers)
    rows = np.flatnonzero(
        (packed // 100 >= FIRST_PACKED_MONTH) & (packed // 100 <= LAST_PACKED_MONTH) & (numbers % 1 == 0)
    )
    year, month, day = (
        packed[rows].astype(np.int64) // unit % size for unit, size in [(10**4, 10**4), (100, 100), (1, 100)]
    )
    months = (12 * (year - 1970) + month - 1).astype("datetime64[M]")
    dates = months.astype("datetime64[D]") + (day - 1)
    valid = (month >= 1) & (month <= 12) & (dates.astype("datetime64[M]") == months)
    found[rows[valid]] = dates[valid].astype(np.float64)
    return found
