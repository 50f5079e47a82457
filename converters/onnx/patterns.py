"""Recognising the compositions that ONNX has an operator, or a cheaper form, for."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from nnwkit.runtime.ir import ops
from nnwkit.runtime.ir.tensor import (
    Accumulate,
    Array,
    Guard,
    Matmul,
    Op,
    Scan,
    Tensor,
    number,
    ordered,
    substitute,
    unshaped,
)


def scalar(x: Tensor) -> float | None:
    """A number that does not widen what it is combined with."""
    return number(x) if x.size == 1 else None


def with_scalar(x: Tensor, op: Op) -> tuple[Tensor, float] | None:
    """If `x` is `op` of a tensor and then a number."""
    x = unshaped(x)
    if x.op is not op:
        return None
    tensor, other = x.inputs
    return None if (value := scalar(other)) is None else (tensor, value)


def clipped(x: Tensor) -> tuple[Tensor, float, float] | None:
    if (high := with_scalar(x, Op.MINIMUM)) and (low := with_scalar(high[0], Op.MAXIMUM)):
        return (*low, high[1]) if low[1] <= high[1] else None
    return None


def barrier(x: Tensor) -> Tensor:
    """`x` itself, but no runtime joins two operations across a maximum."""
    return ops.maximum(x, x)


def is_barrier(x: Tensor) -> bool:
    return x.op is Op.MAXIMUM and x.inputs[0] is x.inputs[1]


def without_guard(x: Tensor) -> Tensor:
    return replace(x, guard=Guard.NONE) if isinstance(x, Matmul) else x


def is_flag(x: Tensor) -> bool:
    """Whether `x` can only be 0 or 1."""
    if x.op in (Op.RESHAPE, Op.BROADCAST, Op.PERMUTE, Op.MUL, Op.MAXIMUM, Op.MINIMUM):
        return all(map(is_flag, x.inputs))
    if x.op is Op.SUB and scalar(x.inputs[0]) == 1:
        return is_flag(x.inputs[1])
    return x.op in (Op.LESS, Op.EQUAL)


def run_length(table: Array, length: int) -> int:
    """The size of the aligned runs of consecutive indices that `table` is made of."""
    breaks = np.flatnonzero(np.diff(table, prepend=-2) != 1)
    return int(np.gcd.reduce([length, table.size, *breaks, *table[breaks]]))


def opened(loop: Scan) -> tuple[list[Tensor], list[Tensor]]:
    """A scan's carries before a bar, and after it in terms of those and of outer tensors."""
    body = loop.body
    count = len(body.results)
    outer = dict(zip(body.arguments[count:], loop.inputs, strict=True))
    return list(body.arguments[:count]), substitute(body.results, outer)


def coarse_activations(results: Sequence[Tensor]) -> set[Tensor]:
    """The sigmoids and tanhs that reach `results` only through a product with a bias, in whose
    rounding an absolute error of 1e-7 is lost."""

    def with_bodies(roots: Sequence[Tensor], past_products: bool) -> set[Tensor]:
        def stop(x: Tensor) -> bool:
            return x.op is Op.MATMUL and len(x.inputs) == 3 and not past_products

        found = set(ordered(roots, stop))
        for x in list(found):
            if isinstance(x, Accumulate):
                found.update(ordered(x.body.results))
            elif isinstance(x, Scan):
                carried = [y for y, state in zip(x.body.results, x.states, strict=True) if state]
                found.update(ordered(carried, stop))
        return found

    hidden = with_bodies(results, True) - with_bodies(results, False)
    return {x for x in hidden if x.op in (Op.SIGMOID, Op.TANH)}
