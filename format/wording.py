"""Wording of messages: what a mistyped name was meant to be, plurals, and aligned rows."""

import difflib
import re
from collections.abc import Iterable, Sequence


def plain_name(name: str) -> str:
    """A name without the case, spaces and marks in which files differ."""
    return re.sub(r"[\W_]", "", name).casefold()


def closest(name: str, known: Iterable[str]) -> str | None:
    by_plain_name = {plain_name(other): other for other in known}
    close = difflib.get_close_matches(plain_name(name), by_plain_name, 1, cutoff=0.7)
    return by_plain_name[close[0]] if close else None


def counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def guess(name: str, known: Iterable[str]) -> str:
    """A sentence to append to a message, if any of `known` is close."""
    meant = closest(name, known)
    return f" Did you mean {meant}?" if meant else ""


def columns(rows: Sequence[Sequence[str]], right: Sequence[int] = ()) -> str:
    """`right` lists the columns that hold numbers."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(
        "  ".join(
            cell.rjust(width) if index in right else cell.ljust(width)
            for index, (cell, width) in enumerate(zip(row, widths, strict=True))
        ).rstrip()
        for row in rows
    )
