"""Times without colons, such as 20240131 0900 or 2401310900, told from counts since 1970."""

import polars as pl

from nnwkit.converters.tables.source import seconds_since_1970
from nnwkit.format.errors import Error

_YEAR, _SHORT_YEAR = r"(?:19|20)\d\d", r"\d\d"
_MONTH, _DAY = r"(?:0[1-9]|1[0-2])", r"(?:0[1-9]|[12]\d|3[01])"
_HOUR, _SIXTIETH = r"(?:[01]\d|2[0-3])", r"(?:[0-5]\d)"
_YEAR_LAST = f"(?:{_DAY}{_MONTH}|{_MONTH}{_DAY})"
_CLOCK = f"{_HOUR}{_SIXTIETH}{{1,2}}"

# Each form has a group for the date and one for the clock.
_APART = r"^(\d{8}|\d{6}|\d{4}[-./]\d\d[-./]\d\d)[ T_]+(\d{4}(?:\d\d)?)Z?$"
_CENTURY_FIRST = f"^({_YEAR}{_MONTH}{_DAY})({_HOUR}|{_CLOCK})$"
_RUN_TOGETHER = (
    _CENTURY_FIRST,
    f"^({_YEAR_LAST}{_YEAR})({_HOUR}|{_CLOCK})$",
    f"^({_SHORT_YEAR}{_MONTH}{_DAY}|{_YEAR_LAST}{_SHORT_YEAR})({_CLOCK})$",
)
_GLANCE_ROWS = 100


def digit_form(cells: pl.Series, where: str) -> str | None:
    """None if the times have another spelling. `where` names the first cell, for a message."""
    glance = cells.head(_GLANCE_ROWS)
    if _mostly(glance.str.contains(_APART)):
        return _APART
    digits = _as_digits(glance)
    forms = [x for x in _RUN_TOGETHER if _mostly(digits.str.contains(x))]
    if not forms or (_CENTURY_FIRST not in forms and _are_whole_minutes_since_1970(glance)):
        return None
    return forms[0] if len(forms) == 1 else _best_form(_as_digits(cells), forms, where)


def dates_and_clocks(cells: pl.Series, form: str) -> tuple[pl.Series, pl.Series]:
    """A cell unlike the rest is left whole, to be refused as a date."""
    spelt = cells if form == _APART else _as_digits(cells)
    dates = spelt.str.extract(form, 1).fill_null(cells)
    return dates, spelt.str.extract(form, 2).str.pad_end(4, "0").fill_null("")


def _best_form(cells: pl.Series, forms: list[str], where: str) -> str:
    """2001020900 is in 2001 or in 2020. Later rows tell, once a day passes 12 or an hour 23.

    If none does, it is in 2001. But 1901020900 is too unlikely to be in 1901.
    """
    fitting_rows = {form: cells.str.contains(form).sum() for form in forms}
    best = [form for form in forms if fitting_rows[form] == max(fitting_rows.values())]
    in_this_century = best[0] == _CENTURY_FIRST and cells[0].startswith("20")
    if len(best) > 1 and not in_this_century:
        raise Error(
            f"{where}: the time {cells[0]} is ambiguous; its year may have two digits or four. "
            "Save it with a space between the date and the clock."
        )
    return best[0]


def _mostly(holds: pl.Series) -> bool:
    """A count since 1970 looks like a date and a clock now and then, but not row after row."""
    return holds.sum() > 0.9 * len(holds)


def _are_whole_minutes_since_1970(cells: pl.Series) -> bool:
    """As bars' openings are. Those of a short table may all look like dates by chance."""
    seconds = seconds_since_1970(cells.cast(pl.Float64, strict=False).to_numpy())
    return bool((seconds % 60 == 0).all())


def _as_digits(cells: pl.Series) -> pl.Series:
    """A time that was once a number may have gained a fraction, and lost its leading zero."""
    whole = cells.str.replace(r"^(\d+)[.,]0+$", "$1")
    return whole.str.replace(r"^(\d{9}|\d{11}|\d{13})$", "0$1")
