"""Arithmetic that keeps the library's last digit, where that digit decides the result.

OpenVINO divides by multiplying with the reciprocal, joins constants that follow each other, and
fuses a product with the sum that it goes into. That is one rounding more or less. But a Unix time
over a period is a phase in the millions, whose last digit is a fair part of a turn; a floor turns
a quotient just under 3 into 2; and a running mean over n bars piles up n times the reciprocal's
error, which is always of the same sign.
"""

import itertools
import math
from collections.abc import Container, Iterable, Sequence
from dataclasses import replace

from nnwkit.converters.onnx import patterns
from nnwkit.runtime.ir import ops
from nnwkit.runtime.ir.tensor import Body, Op, Scan, Tensor, number, ordered, with_inputs

_MOVES = {Op.RESHAPE, Op.BROADCAST, Op.PERMUTE}
_ARITHMETIC = {Op.ADD, Op.SUB, Op.MUL, Op.DIV}
_SPLITTER = 2.0**12 + 1  # cuts a float32 into halves whose products are exact
_SHORT_DIGITS = 11  # binary; the most in a divisor for which half of a rough quotient is enough


def pin_roundings(roots: Sequence[Tensor], means: Iterable[Tensor] = ()) -> list[Tensor]:
    """The same values, with phases, floored quotients and running means in a form that no runtime
    rearranges."""
    order = ordered(roots)
    pinned = set(means)
    pinned |= _leading_to((x.inputs[0] for x in order if x.op in (Op.SIN, Op.COS)), _ARITHMETIC)
    pinned |= _leading_to((x.inputs[0] for x in order if x.op is Op.FLOOR), {Op.DIV})
    new: dict[Tensor, Tensor] = {}
    for x in order:
        y = with_inputs(x, [new[source] for source in x.inputs])
        if isinstance(y, Scan):
            results = pin_roundings(y.body.results, _running_means(y.body))
            y = replace(y, body=Body(y.body.arguments, tuple(results)))
        elif x in pinned:
            y = _quotient(*y.inputs) if x.op is Op.DIV else patterns.barrier(y)
        new[x] = y
    return [new[x] for x in roots]


def _running_means(body: Body) -> set[Tensor]:
    """The quotients of sums that become carries, and the products in those sums."""
    selections = _leading_to(body.results, {Op.WHERE})
    carried = [*body.results, *(y for x in selections for y in x.inputs[1:])]
    pinned = set()
    for x in _nearest(carried, Op.DIV):
        if terms := [y for total in _nearest(x.inputs[:1], Op.ADD) for y in total.inputs]:
            pinned |= {x, *_nearest(terms, Op.MUL)}
    return pinned


def _nearest(ends: Iterable[Tensor], kind: Op) -> list[Tensor]:
    """The ops of `kind` that reach `ends` through nothing but moves."""
    return [x for x in ordered(ends, lambda x: x.op not in _MOVES) if x.varying and x.op is kind]


def _leading_to(ends: Iterable[Tensor], kinds: Container[Op]) -> set[Tensor]:
    """The ops of `kinds` that reach `ends` through nothing but each other and moves."""

    def is_border(x: Tensor) -> bool:
        return not x.varying or (x.op not in kinds and x.op not in _MOVES)

    return {x for x in ordered(ends, is_border) if x.varying and x.op in kinds}


def _quotient(a: Tensor, b: Tensor) -> Tensor:
    """Any close quotient, corrected by its exact remainder, which is Dekker's product."""
    rough = a / b
    if _is_short(b):  # half the nodes, which counts in a loop
        start, _ = _halves(rough)
        remainder = a - start * b
    else:
        start, remainder = rough, a
        for left, right in itertools.product(_halves(rough), _halves(b)):
            remainder = remainder - left * right
    return ops.finite_or(start + remainder / b, rough)


def _is_short(x: Tensor) -> bool:
    value = number(x)
    return value is not None and (math.frexp(value)[0] * 2**_SHORT_DIGITS).is_integer()


def _halves(x: Tensor) -> tuple[Tensor, Tensor]:
    scaled = x * _SPLITTER
    high = scaled - (scaled - x)
    return high, x - high
