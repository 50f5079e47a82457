"""The named choices that make up one test case. They are all that a replay needs."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias, TypeVar

import numpy as np

from nnwkit.format.errors import Error
from nnwkit.fuzz.ball import Array

if TYPE_CHECKING:
    from hypothesis.strategies import DrawFn, SearchStrategy

Case: TypeAlias = dict[str, Any]
Option = TypeVar("Option")

# Around the widths of vectors, tiles and local arrays, with some primes.
EDGES = (11, 13, 15, 16, 17, 31, 32, 33, 63, 64, 65, 67, 127, 129, 257)
LARGE_EDGES = (300, 512, 513, 1024, 1025, 2048, 4096, 4097, 8193, 16384)
LARGE_AT_A_TIME = (0, 0, 0, 0, 0, 0, 0, 0, 0, 1, 2, 3)
# What the sizes of a case may multiply to, and what is left for the others beside a large one.
ROOM, LEAST_ROOM = 30_000, 6

ORDINARY = (
    *("whole", "plain", "plain", "plain", "plain", "plain", "sparse", "negative"),
    *("large", "small", "offset", "constant", "zeros"),
)
EXTREME = ("denormal", "huge", "non-finite")


class SkipError(Exception):
    """This case cannot be checked here, through no fault of the kernel's."""


class Extent(NamedTuple):
    least: int
    most: int
    power: int


class Choices:
    """Makes choices with `index`, which picks one of n, or repeats those of a saved `case`.

    Earlier options are the simpler ones, toward which a failure shrinks.
    """

    def __init__(self, case: Case, index: Callable[[int], int] | None = None) -> None:
        self.case, self._index = case, index
        self.extents: dict[str, Extent] = {}  # of the sizes asked for
        self.room = float(ROOM)  # what the sizes still to be drawn may multiply to
        self.least_size = 1
        self._random: np.random.Generator | None = None

    def pick(self, name: str, options: Sequence[Option]) -> Option:
        if self._index is not None and self.case.get(name, ...) not in options:
            self.case[name] = options[self._index(len(options))]
        if self.case.get(name) not in options:
            raise Error(f"the saved case has no valid {name!r}; has the kernel's form changed?")
        return options[options.index(self.case[name])]

    def offers(self, name: str) -> bool:
        """A case that was saved before a choice was added does not."""
        return self._index is not None or name in self.case

    def flag(self, name: str) -> bool:
        return self.pick(name, (False, True))

    def size(self, name: str, usual: int, most: int, power: int = 1, least: int = 1) -> int:
        """Any size up to 10, and edges up to `usual`. Only `cases_of` and `sweeps_of` go beyond.

        `power` is how many times it multiplies the work. Only what exceeds `least` takes up room.
        """
        self.extents[name] = Extent(least, most, power)
        if name not in self.case and self._index is not None:
            bottom = min(max(self.least_size, least), most)
            top = max(min(usual, most, least * int(self.room ** (1 / power))), bottom)
            sizes = _telling_sizes(bottom, top)
            if top > 20:  # or the edges would crowd the small sizes out
                sizes = sorted([*sizes, *range(bottom, 11)])
            size = self.pick(name, sizes)
            self.room = max(self.room / (size / least) ** power, 1)
        return self.pick(name, range(least, most + 1))

    @property
    def random(self) -> np.random.Generator:
        if self._random is None:
            self._random = np.random.default_rng(self.pick("seed", range(100)))
        return self._random


Chooser: TypeAlias = Callable[[Choices], object]


def _telling_sizes(least: int, most: int) -> list[int]:
    return [least, *(x for x in (*range(1, 11), *EDGES, *LARGE_EDGES) if least < x <= most)]


def _survey(choose: Chooser) -> Choices:
    """The sizes that `choose` asks for, from its simplest and its fullest case."""
    both = Choices({})
    for index in (lambda count: 0, lambda count: count - 1):
        choices = Choices({}, index)
        choices.room = 1
        with suppress(SkipError):
            choose(choices)
        both.extents |= choices.extents
        both.case |= choices.case
    both.extents = {name: x for name, x in both.extents.items() if x.most > 1}
    return both


def _completed(draw: "DrawFn", choose: Chooser, given: Case, survey: Choices) -> Case:
    """The other sizes get the room that the `given` ones leave."""
    from hypothesis import strategies as st

    choices = Choices(dict(given), lambda count: draw(st.integers(0, count - 1)))
    taken = math.prod(given[name] ** x.power for name, x in survey.extents.items() if name in given)
    choices.room = max(ROOM / taken, LEAST_ROOM)
    with suppress(SkipError):  # the sandbox will meet it too, and report it
        choose(choices)
    unasked = survey.extents.keys() - choices.extents.keys()
    return {name: x for name, x in choices.case.items() if name not in unasked}


def cases_of(choose: Chooser, large: bool = True) -> "SearchStrategy[Case]":
    """The cases that result when Hypothesis answers the questions of `choose`.

    If `large`, one case in four has up to three sizes from all of their range.
    """
    from hypothesis import strategies as st

    survey = _survey(choose)
    names = list(survey.extents)

    @st.composite
    def drawn(draw: st.DrawFn) -> Case:
        given: Case = {}
        room = float(ROOM)
        for _ in range(draw(st.sampled_from(LARGE_AT_A_TIME)) if large and names else 0):
            name = draw(st.sampled_from(names))
            least, most, power = survey.extents[name]
            top = max(min(most, int(room ** (1 / power))), least) if given else most
            given[name] = draw(st.sampled_from([*_telling_sizes(least, top - 1), top]))
            room /= given[name] ** power
        return _completed(draw, choose, given, survey)

    return drawn()


def sweeps_of(choose: Chooser, **fixed: Any) -> "list[SearchStrategy[Case]]":
    """For each size, cases in which it is nearly always at its largest.

    A failure shrinks to the least size that shows it. `fixed` choices hold where they are offered.
    """
    from hypothesis import strategies as st

    survey = _survey(choose)
    fixed = {name: x for name, x in fixed.items() if name in survey.case}

    @st.composite
    def drawn(draw: st.DrawFn, name: str, extent: Extent) -> Case:
        # Hypothesis favours small numbers, so one draw would seldom reach the top.
        excess = sum(draw(st.integers(0, 16 * extent.most)) for _ in range(16))
        size = min(extent.least + excess, extent.most)
        return _completed(draw, choose, {name: size} | fixed, survey)

    return [drawn(name, extent) for name, extent in survey.extents.items()]


def flavoured(random: np.random.Generator, flavour: str, shape: Sequence[int]) -> Array:
    """Float32 values of one of the `ORDINARY` or `EXTREME` flavours."""
    plain, chance = random.uniform(-1.5, 1.5, shape), random.random(shape)
    rare = chance < max(0.03, 1.5 / max(plain.size, 1))
    match flavour:
        case "whole":
            values = np.rint(2 * plain) + 0.0
        case "sparse":
            values = np.where(chance < 0.5, 0, plain)
        case "negative":
            values = -np.abs(plain)
        case "large":
            values = 80 * plain
        case "small":
            values = plain / 1000
        case "offset":
            values = plain + 30
        case "constant":
            values = np.full(shape, random.uniform(-2, 2))
        case "zeros":
            values = np.zeros(shape)
        case "denormal":
            values = np.where(chance < 0.7, plain * 1e-39, plain)
        case "huge":
            values = np.where(rare, plain * random.choice([1e10, 1e20, 1e30, 2e38], shape), plain)
        case "non-finite":
            values = np.where(rare, random.choice([np.nan, np.inf, -np.inf], shape), plain)
        case _:
            values = plain
    return np.asarray(values, np.float32)
