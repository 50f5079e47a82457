"""Float64 values that carry a bound on how far a float32 computation of them may stray.

Each operation widens the bound by its operands' bounds and its own rounding, so a tolerance
follows from the formula and the data. An infinite bound means that any result is acceptable:
a tie that rounding decides, a near overflow, a division by almost nothing.
"""

import itertools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

Array: TypeAlias = NDArray[Any]
Number: TypeAlias = "Ball | float | Array"

ULP = 2.0**-23
TINY = 2.0**-126  # devices may flush anything smaller to zero
HUGE = 2.0**126  # devices may divide by anything larger as by infinity
OVERFLOW = 2.0**129
SHORT_SUM = 520  # terms, up to which a bound holds in the worst case
FUNCTION_ULPS = 8  # OpenCL allows exp, log, sin, cos and tanh 3 to 5


class Ball:
    __slots__ = ("error", "value")
    __array_ufunc__ = None  # so that `array * ball` comes here

    def __init__(self, value: ArrayLike, error: ArrayLike = 0.0) -> None:
        self.value: Array = np.asarray(value, np.float64)
        self.error: Array = np.add(np.zeros(self.value.shape), error)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.value.shape

    def moved(self, move: Callable[[Array], Array]) -> "Ball":
        """Rearranged by a function that only copies elements or pads with zeros."""
        return Ball(move(self.value), move(self.error))

    def widened(self, extra: ArrayLike) -> "Ball":
        return Ball(self.value, self.error + extra)

    def __getitem__(self, key: Any) -> "Ball":
        return self.moved(lambda x: x[key])

    def reshape(self, *shape: int) -> "Ball":
        return self.moved(lambda x: x.reshape(shape))

    def swapaxes(self, first: int = -1, second: int = -2) -> "Ball":
        return self.moved(lambda x: x.swapaxes(first, second))

    def sum(self, axis: int | tuple[int, ...] = -1, keepdims: bool = False) -> "Ball":
        """In any order of addition."""
        total = self.value.sum(axis, keepdims=keepdims)
        size = np.nan_to_num(np.abs(self.value), posinf=0).sum(axis, keepdims=keepdims)
        inherited = self.error.sum(axis, keepdims=keepdims)
        return _summed(total, size, inherited, self.value.size // total.size, _whole(self))

    def mean(self) -> "Ball":
        """Whether the terms are divided or their sum."""
        return (self / self.shape[-1]).sum(keepdims=True)

    def max(self, axis: int = -1, keepdims: bool = False) -> "Ball":
        return monotone(lambda x: x.max(axis, keepdims=keepdims), self, axis=axis)

    def __neg__(self) -> "Ball":
        return Ball(-self.value, self.error)

    def __abs__(self) -> "Ball":
        return Ball(np.abs(self.value), self.error)

    def __add__(self, other: Number) -> "Ball":
        return _arithmetic(np.add, self, ball(other))

    __radd__ = __add__

    def __sub__(self, other: Number) -> "Ball":
        return self + -ball(other)

    def __rsub__(self, other: Number) -> "Ball":
        return -self + other

    def __mul__(self, other: Number) -> "Ball":
        return _arithmetic(np.multiply, self, ball(other))

    __rmul__ = __mul__

    def __truediv__(self, other: Number) -> "Ball":
        divisor = ball(other)
        size = np.abs(divisor.value)
        risky = ((divisor.error >= size) & (divisor.error > 0)) | ((size > HUGE) & (size < np.inf))
        quotient = rounded(monotone(np.divide, self, divisor), 3)
        # The sign of a zero is not tracked, and so neither is that of x / 0.
        return quotient.widened(np.where(risky | ((size == 0) & (self.value != 0)), np.inf, 0))

    def __rtruediv__(self, other: Number) -> "Ball":
        return ball(other) / self

    def __lt__(self, other: Number) -> "Ball":  # type: ignore[misc]
        return monotone(lambda a, b: np.where(a < b, 1.0, 0.0), self, other)

    def __gt__(self, other: Number) -> "Ball":  # type: ignore[misc]
        return monotone(lambda a, b: np.where(a > b, 1.0, 0.0), self, other)

    def __matmul__(self, other: "Ball") -> "Ball":
        a, b = np.abs(self.value), np.abs(other.value)
        if not np.isfinite(a.sum() + b.sum() + self.error.sum() + other.error.sum()):
            terms = self[..., None] * other[..., None, :, :]
            # A product that overflows alone may not do so inside a fused multiply-add.
            overflowed = np.isinf(terms.value) & np.isfinite(a[..., None] * b[..., None, :, :])
            return terms.widened(np.where(overflowed, np.inf, 0)).sum(-2)
        inherited = (a + self.error) @ other.error + self.error @ b
        whole = _whole(self) and _whole(other)
        underflow = 0 if whole else a.shape[-1] * TINY
        return _summed(
            self.value @ other.value, a @ b, inherited + underflow, a.shape[-1] + 1, whole
        )


def ball(number: Number) -> Ball:
    return number if isinstance(number, Ball) else Ball(number)


def stored(values: ArrayLike) -> Ball:
    """Values as a device reads them from a float32 buffer."""
    single = np.asarray(values, np.float32)
    return Ball(single, np.where(np.abs(single) < TINY, np.abs(single), 0))


def between(low: float, high: float) -> Ball:
    return Ball((low + high) / 2, (high - low) / 2)


def _whole(x: Ball) -> bool:
    return not x.error.any() and bool((x.value == np.rint(x.value)).all())


def _summed(total: Array, size: Array, inherited: Array, terms: int, whole: bool) -> Ball:
    reach = (terms - 1) * (size + inherited)
    if terms > SHORT_SUM:
        # The worst case would hide whole terms. Roundings add up only where the terms do.
        drift = terms * (np.nan_to_num(np.abs(total), posinf=0) + inherited)
        reach = np.minimum(reach, SHORT_SUM * (size + inherited) + drift)
    rounding = ULP * reach + np.minimum(size, (terms - 1) * TINY)
    error = inherited + np.where(whole & (size < 2**24), 0, rounding)
    error = np.where(np.isfinite(total) | np.isinf(inherited), error, 0)
    return Ball(total, np.where((size > HUGE) | np.isnan(error), np.inf, error))


def distance(a: Array, b: Array) -> Array:
    """|a - b|, which is 0 between like NaNs or infinities and infinite between unlike ones."""
    gap = np.abs(a - b)
    if not np.isnan(gap).any():
        return np.asarray(gap)
    alike = (a == b) | (np.isnan(a) & np.isnan(b))
    return np.where(alike, 0, np.where(np.isnan(gap), np.inf, gap))


def monotone(function: Callable[..., Any], *operands: Number, axis: int | None = None) -> Ball:
    """An exact function whose extremes lie at the ends of its operands' ranges.

    It works element by element, or else reduces `axis`.
    """
    balls = [ball(operand) for operand in operands]
    value = np.asarray(function(*(x.value for x in balls)))
    if not any(x.error.any() for x in balls):
        return Ball(value)
    ends = [(x.value - x.error, x.value + x.error) if x.error.any() else (x.value,) for x in balls]
    error = np.zeros(value.shape)
    for corner in itertools.product(*ends):
        error = np.maximum(error, distance(function(*corner), value))
    for x in balls:
        unknown = np.isinf(x.error)
        if unknown.any():
            spoiled = unknown if axis is None else unknown.any(axis).reshape(value.shape)
            error = np.where(spoiled, np.inf, error)
    return Ball(value, error)


def rounded(x: Ball, ulps: ArrayLike = 1) -> Ball:
    size = np.abs(x.value)
    reach = size + x.error
    flushed = np.where(size < TINY, np.minimum(2 * reach, TINY), 0)
    error = x.error + np.multiply(ulps, ULP) * reach + flushed
    if (reach < HUGE).all():
        return Ball(x.value, error)
    certain = np.where(np.isfinite(size), size - 2 * x.error > OVERFLOW, x.error == 0)
    value = np.where(certain, x.value * np.inf, x.value)
    return Ball(value, np.where(certain, 0, np.where(reach < HUGE, error, np.inf)))


def _arithmetic(function: Callable[..., Any], a: Ball, b: Ball) -> Ball:
    """A sum or product. That of small whole numbers is exact, so their ties stay ties."""
    if function is np.add:
        result = Ball(a.value + b.value, a.error + b.error)
    else:
        spread = (np.abs(a.value) + a.error) * b.error + a.error * np.abs(b.value)
        result = Ball(a.value * b.value, spread)
    if not np.isfinite(result.value + result.error).all():
        result = monotone(function, a, b)
    whole = (result.value == np.rint(result.value)) & (np.abs(result.value) < 2**24)
    return rounded(result, np.where((result.error > 0) | ~whole, 1, 0))


def elementary(function: Callable[..., Any]) -> Callable[[Number], Ball]:
    return lambda x: rounded(monotone(function, x), FUNCTION_ULPS)


exp, sqrt, tanh = elementary(np.exp), elementary(np.sqrt), elementary(np.tanh)


def log(x: Number) -> Ball:
    return elementary(np.log)(x).widened(ULP)  # fast logarithms are only absolutely good near 1


def wave(function: Callable[..., Any], x: Ball) -> Ball:
    """`np.sin` or `np.cos`."""
    return Ball(function(x.value), x.error + FUNCTION_ULPS * ULP)


def sigmoid(x: Ball) -> Ball:
    return rounded(monotone(lambda v: 1 / (1 + np.exp(-v)), x), 2 * FUNCTION_ULPS).widened(2 * TINY)


def maximum(a: Number, b: Number) -> Ball:
    return monotone(np.maximum, a, b)


def clip(x: Number, low: float, high: float) -> Ball:
    return monotone(lambda v: np.clip(v, low, high), x)


def where(condition: Number, yes: Number, no: Number) -> Ball:
    test, a, b = ball(condition), ball(yes), ball(no)
    taken, doubtful = test.value != 0, (test.error > 0) & ~(test.error < np.abs(test.value))
    either = distance(a.value, b.value) + a.error + b.error
    value = np.where(taken, a.value, b.value)
    return Ball(value, np.where(doubtful, either, np.where(taken, a.error, b.error)))


def concatenate(parts: Sequence[Ball], axis: int = -1) -> Ball:
    values, errors = [part.value for part in parts], [part.error for part in parts]
    return Ball(np.concatenate(values, axis), np.concatenate(errors, axis))


def stack(parts: Sequence[Ball], axis: int = -1) -> Ball:
    return concatenate([part.moved(lambda x: np.expand_dims(x, axis)) for part in parts], axis)


def outside(actual: Array, expected: Ball) -> Array:
    """Which of a device's results the bound does not cover."""
    return np.asarray(distance(actual, expected.value) > expected.error)


def mismatch(name: str, actual: Array, expected: Ball, wrong: Array) -> str:
    """The first wrong element, in words."""
    at = int(np.flatnonzero(wrong)[0])
    return (
        f"{name}[{at}] is {actual.flat[at]:.7g}, not {expected.value.flat[at]:.7g} "
        f"± {expected.error.flat[at]:.1g} ({wrong.sum()} of {wrong.size} wrong)"
    )


def slopes(forward: Callable[[Array], Array], x: Array, directions: Array) -> Array:
    """Central differences along each of `directions`, which `forward` gets as a leading axis."""
    nudges = 1e-5 * directions
    return np.asarray((forward(x + nudges) - forward(x - nudges)) / 2e-5).reshape(len(nudges), -1)


def count_above(x: Ball, or_level: bool = False) -> Ball:
    """For each element, how many others in its row are larger, or with `or_level` as large."""

    def counted(others: Array, levels: Array) -> Array:
        rows = zip(np.sort(others).reshape(-1, width), levels.reshape(-1, width), strict=True)
        below = [row.searchsorted(level, "left" if or_level else "right") for row, level in rows]
        itself = others >= levels if or_level else others > levels
        return np.asarray(width - np.reshape(below, x.shape) - itself)

    width, low, high = x.shape[-1], x.value - x.error, x.value + x.error
    fewest, most = counted(low, high), counted(high, low)
    return Ball((fewest + most) / 2, (most - fewest) / 2)
