"""How to say what a kernel is given, how it is launched, and what it is meant to compute."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np

from nnwkit.fuzz import sizes
from nnwkit.fuzz.ball import Ball, stored
from nnwkit.fuzz.choices import EXTREME, ORDINARY, Choices, Option, flavoured
from nnwkit.fuzz.library.source import Kernel

Arguments: TypeAlias = list[Ball | float]
Expected: TypeAlias = Mapping[Ball, Ball | None]  # None: the values are not known

SLACK = 4  # on every bound: a kernel may arrange a formula otherwise than its contract does


def finite(x: Ball) -> Ball:
    """Revisions treat NaN and infinity each in its own way, so what follows from one is free."""
    return x.widened(np.where(np.isfinite(x.value), 0, np.inf))


class Output(Ball):
    """A buffer that the kernel must fill. It starts poisoned."""

    def __init__(self, *shape: int) -> None:
        super().__init__(np.zeros(shape))


class Exact(Ball):
    """A buffer of indexes or flags, in which no rounding is conceivable."""


@dataclass(frozen=True)
class Launch:
    """`expect` gives the new contents of buffers. The others must stay as they were.

    Revisions add parameters at the end, so `arguments` beyond a kernel's own are ignored.
    """

    arguments: Sequence[Ball | float]
    items: tuple[int, ...]
    expect: Callable[[], Expected]
    group: tuple[int, ...] | None = None  # None where the library lets the driver choose
    robust: bool = False  # whether values are defined even next to huge or non-finite ones
    no_nan: bool = False


@dataclass(frozen=True)
class Settings:
    """What a file says outside the kernel under test."""

    weight_limit: float = math.inf
    gradient_limit: float = math.inf
    l1: float = 0.0
    l2: float = 0.0
    filters_per_variable: bool = False


class Trial:
    """One case of one kernel, as its contract sees it."""

    def __init__(self, choices: Choices, kernel: Kernel, settings: Settings) -> None:
        self.choices, self.kernel, self.settings = choices, kernel, settings
        self.pick, self.flag = choices.pick, choices.flag
        self.arity = len(kernel.parameters)
        self._taken: dict[str, int] = {}
        self._offered: dict[str, int] = {}

    def size(self, name: str, usual: int = 6, most: int | None = None, power: int = 1) -> int:
        return self.choices.size(name, usual, most or sizes.largest(name, power), power)

    def widths(self, count: int, usual: int = 9) -> Exact:
        """Of windows that differ in size."""
        widest = self.size("widest", usual, sizes.WIDE) if self.choices.offers("widest") else usual
        return Exact(self.choices.random.integers(1, widest + 1, count))

    @property
    def extreme(self) -> bool:
        return self.choices.case.get("values") in EXTREME

    def data(self, *shape: int, scale: float = 1.0) -> Ball:
        """Values of the case's flavour: tied, huge, non-finite and so on."""
        flavour = self.pick("values", ORDINARY + EXTREME)
        return finite(stored(flavoured(self.choices.random, flavour, shape) * np.float32(scale)))

    def uniform(self, *shape: int, low: float = -1.0, high: float = 1.0) -> Ball:
        return stored(self.choices.random.uniform(low, high, shape))

    def fractions(self, *shape: int) -> Ball:
        """Positive rows that sum to 1."""
        weights = np.exp(self.choices.random.uniform(-2, 2, shape))
        return stored(weights / weights.sum(-1, keepdims=True))

    def real(self, name: str, *options: float) -> float:
        return float(np.float32(self.pick(name, options)))

    def flagged(self, launch: Launch, results: int | None = None) -> Launch:
        """With the two parameters that 2026 may add: a status for each result, and its switch.

        A status is 1 where a value was not finite. By default each work-item has one result.
        """
        if self.arity <= len(launch.arguments):
            return launch
        status, enabled = self.uniform(results or math.prod(launch.items)), self.flag("flags")
        flags = {status: Ball(np.zeros(status.shape), float(self.extreme))} if enabled else {}
        arguments = [*launch.arguments, status, enabled]
        return replace(launch, arguments=arguments, expect=lambda: {**launch.expect(), **flags})

    def either(self, name: str, *options: Option) -> Option:
        """Within `expect`: a point on which revisions differ by design. Any option is right."""
        distinct = list(dict.fromkeys(options))
        self._offered[name] = len(distinct)
        return distinct[self._taken.get(name, 0) % len(distinct)]

    def readings(self, launch: Launch, first: dict[str, int]) -> Iterator[tuple[Any, Expected]]:
        """What `launch` expects under each combination of `either`, starting with `first`."""
        if first:
            self._taken = first
            yield first, launch.expect()
        pending: list[dict[str, int]] = [{}]
        while pending:
            self._taken, self._offered = pending.pop(0), {}
            taken, expected = dict(self._taken), launch.expect()
            for name, count in self._offered.items():
                if name not in taken:
                    pending += [taken | {name: index} for index in range(1, count)]
                    taken[name] = 0
            yield taken, expected


Contract: TypeAlias = Callable[[Trial], Launch]
