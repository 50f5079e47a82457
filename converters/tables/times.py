"""The time column of a text table, as terminals, scripts and spreadsheets spell it.

Times are the broker's clock. A zone, if the file has one, is not applied.
"""

import re
from collections.abc import Callable
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from nnwkit.converters.tables.digit_times import dates_and_clocks, digit_form
from nnwkit.converters.tables.layout import TIME_COUNT
from nnwkit.converters.tables.source import Times, seconds_since_1970
from nnwkit.converters.tables.text import Block
from nnwkit.format.errors import Error

_FOUR, _TWO, _SHORT, _WORD = r"\d{4}", r"\d\d", r"\d\d?", "[a-z]{3,9}"
# (order, format, what it applies to), once every run of separators is a hyphen.
_DATE_FORMATS = (
    ("ymd", "%Y-%m-%d", f"{_FOUR}-{_SHORT}-{_SHORT}"),
    ("ymd", "%Y%m%d", r"(1[7-9]|20)\d{6}"),
    ("dmy", "%d%m%Y", r"\d{4}(19|20)\d\d"),
    ("mdy", "%m%d%Y", r"\d{4}(19|20)\d\d"),
    ("dmy", "%d-%m-%Y", f"{_SHORT}-{_SHORT}-{_FOUR}"),
    ("mdy", "%m-%d-%Y", f"{_SHORT}-{_SHORT}-{_FOUR}"),
    ("dmy", "%d-%m-%y", f"{_SHORT}-{_SHORT}-{_TWO}"),
    ("mdy", "%m-%d-%y", f"{_SHORT}-{_SHORT}-{_TWO}"),
    ("ymd", "%y-%m-%d", f"{_TWO}-{_TWO}-{_TWO}"),
    ("ymd", "%y%m%d", r"\d{6}"),
    ("dmy", "%d%m%y", r"\d{6}"),
    ("mdy", "%m%d%y", r"\d{6}"),
    ("dmy", "%d-%B-%Y", f"{_SHORT}-{_WORD}-{_FOUR}"),
    ("dmy", "%d-%B-%y", f"{_SHORT}-{_WORD}-{_TWO}"),
    ("mdy", "%B-%d-%Y", f"{_WORD}-{_SHORT}-{_FOUR}"),
)
_CLOCK = re.compile(
    r"(\d\d?):?(\d\d)(?::?(\d\d)(?:[.,]0+)?)?\s*(?:([ap])\.?m\.?)?"
    r"\s*(?:z|utc|gmt|msk|[a-z]{2,3}t|[a-z]+/[a-z_/]+)?\s*(?:[-+][\d:]+)?(?: utc)?"
)
_SPREADSHEET_EPOCH = 25569  # 1970-01-01, in a spreadsheet's count of days
_DAY = 86400


class TimeReader:
    """Reads all of a table's dates in one way, and refuses if two ways fit."""

    def __init__(
        self, where: Callable[[int, int], str], columns: list[int], order: str | None
    ) -> None:
        """`where` names a row and a column, for messages."""
        self._where, self._columns, self._order = where, columns, order
        self._digit_form: str | None = None
        self._at_start = True

    def read(self, block: Block) -> Times:
        """`block` holds the time columns alone."""
        dates = block.cells.to_series(0).fill_null("").str.strip_chars(' "')
        if self._at_start and block.cells.width == 1:  # the last block may be too short to tell
            self._digit_form = digit_form(dates, self._where(block.rows[0], self._columns[0]))
        self._at_start = False
        if block.cells.width == 2:
            clocks = block.cells.to_series(1).fill_null("").str.strip_chars(' "')
        elif self._digit_form:
            dates, clocks = dates_and_clocks(dates, self._digit_form)
        elif TIME_COUNT.fullmatch(dates[0]):
            return self._counted(dates, block)
        else:
            start = dates.str.find(r"\d\d?:").fill_null(dates.str.len_bytes())
            # A spreadsheet leaves out the clock at midnight.
            dates, clocks = dates.str.head(start), dates.str.slice(start).replace("", "0:00")
        seconds = _by_distinct(dates, block, self._days) * _DAY
        seconds += _by_distinct(clocks, block, self._seconds)
        return seconds.astype("datetime64[s]")

    def _counted(self, cells: pl.Series, block: Block) -> Times:
        """A count since 1970, or a spreadsheet's days."""
        counts = cells.str.replace(",", ".").cast(pl.Float64, strict=False).to_numpy()
        if 0 < counts[0] < 1e5:
            counts = (counts - _SPREADSHEET_EPOCH) * _DAY
        else:
            counts = seconds_since_1970(counts)
        # A count of 0 or less is damage, unless the history starts well before 1970.
        starts_earlier = min(counts[0], counts[-1]) < -1e6
        earliest = -1e10 if starts_earlier else 0
        plausible = (counts > earliest) & (counts < 1e10)
        if not plausible.all():
            row = plausible.argmin()
            raise self._refusal(block.rows[row], 0, cells[int(row)], "a time")
        times: Times = np.rint(counts).astype(np.int64).astype("datetime64[s]")
        return times

    def _days(self, dates: pl.Series, rows: NDArray[Any]) -> NDArray[Any]:
        plain = dates.str.to_lowercase().str.replace(r"(\d)t$", "$1")
        plain = plain.str.replace(r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*", "")
        plain = plain.str.replace_all(r"[-./,_\s]+", "-").str.strip_chars("-")
        by_order: dict[str, pl.Series] = {}
        for order, form, shape in _DATE_FORMATS:
            fits = plain.str.contains(f"^{shape}$")
            if not fits.any():
                continue
            days = plain.set(~fits, None).str.to_date(form, strict=False).cast(pl.Int64)
            # Four digits first, or a month's name, can be read in one way only.
            sure = form.startswith("%Y") or "%B" in form
            for key in ("ymd", "dmy", "mdy") if sure else (order,):
                by_order[key] = by_order.get(key, days).fill_null(days)
        readings = {key: days for key, days in by_order.items() if self._order in (None, key)}
        whole = {key: days.to_numpy() for key, days in readings.items() if not days.has_nulls()}
        if not whole:
            best = min(readings.values(), key=pl.Series.null_count, default=None)
            at = 0 if best is None else best.is_null().arg_true()[0]
            raise self._refusal(rows[at], 0, dates[at], "a date like the others")

        if "ymd" in whole and len(whole) > 1:
            whole = _by_place_of_year(whole)
        (order, chosen), *others = whole.items()
        for other, different in others:
            if (chosen != different).any():
                at = (chosen != different).argmax()
                one, two = (np.datetime64(int(way[at]), "D") for way in (chosen, different))
                raise Error(
                    f"{self._where(rows[at], self._columns[0])}: the date "
                    f"{dates[int(at)].strip()} is ambiguous; it may be {one} or {two}. Say which "
                    f"with `Spelling(date_order={order!r})` or `Spelling(date_order={other!r})`."
                )
        if not others:
            self._order = order
        return chosen

    def _seconds(self, clocks: pl.Series, rows: NDArray[Any]) -> NDArray[Any]:
        seconds = list(map(_clock_seconds, _with_leading_zeros(clocks.to_list())))
        if None in seconds:
            at = seconds.index(None)
            raise self._refusal(rows[at], -1, clocks[at], "a time of day in whole seconds")
        return np.array(seconds, np.int64)

    def _refusal(self, row: int, part: int, cell: str, kind: str) -> Error:
        cause = f"{cell.strip()[:40]!r} is not {kind}" if cell else "the value is missing"
        return Error(f"{self._where(row, self._columns[part])}: {cause}")


def _with_leading_zeros(clocks: list[str]) -> list[str]:
    """Clocks that were once numbers have lost them: among 93000, 100 is 00:01:00."""
    longest = max((len(clock) for clock in clocks if clock.isdecimal()), default=0)
    if longest <= 2:  # 9 may be an hour or a minute, so only midnight is certain
        return ["0000" if clock in ("0", "00") else clock for clock in clocks]
    digits = 6 if longest > 4 else 4
    return [clock.zfill(digits) if clock.isdecimal() else clock for clock in clocks]


def _by_place_of_year(readings: dict[str, NDArray[Any]]) -> dict[str, NDArray[Any]]:
    """The readings that remain likely, where a year of two digits may stand first or last.

    A day that is taken for the year makes the history far longer, and puts it out of order at each
    new month. So the shorter history wins if it alone is in order, or if it is shorter by far.
    """
    year_first = {"ymd": readings["ymd"]}
    year_last = {order: days for order, days in readings.items() if order != "ymd"}

    def span(side: dict[str, NDArray[Any]]) -> int:
        return min(int(np.ptp(days)) for days in side.values())

    short, long = sorted((year_first, year_last), key=span)
    short_sorted, long_sorted = (any(map(_is_sorted, side.values())) for side in (short, long))
    if short_sorted != long_sorted:
        return short if short_sorted else readings
    over_decade = long is year_first and span(long) > 3650 > span(short)
    return short if over_decade or span(long) > 100 * span(short) else readings


def _is_sorted(days: NDArray[Any]) -> bool:
    steps = np.diff(days)
    return bool((steps >= 0).all() or (steps <= 0).all())


def _by_distinct(
    cells: pl.Series, block: Block, parse: Callable[[pl.Series, NDArray[Any]], NDArray[Any]]
) -> NDArray[np.int64]:
    """A million bars have few dates and fewer clocks, so each is parsed once."""
    firsts = cells.arg_unique()
    distinct = cells.gather(firsts)
    values = pl.Series(parse(distinct, block.rows[firsts.to_numpy()]))
    return cells.replace_strict(distinct, values).to_numpy().astype(np.int64)


def _clock_seconds(text: str) -> int | None:
    match = _CLOCK.fullmatch(text.lower())
    if not match:
        return None
    hour, minute, second = (int(part or 0) for part in match.groups()[:3])
    if hour > (12 if match[4] else 23) or minute > 59 or second > 59:
        return None
    if match[4]:
        hour = hour % 12 + (12 if match[4] == "p" else 0)
    return 3600 * hour + 60 * minute + second
