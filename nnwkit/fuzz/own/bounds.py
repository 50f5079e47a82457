"""The IR in float64, with a bound on each float32 result."""

import operator
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from nnwkit.fuzz import ball
from nnwkit.fuzz.ball import Array, Ball, monotone, where
from nnwkit.runtime.ir.evaluation import OpByOp
from nnwkit.runtime.ir.tensor import LEAK, Guard, KthLargest, Matmul, Op, Reduce, Tensor


def _equal(a: Ball, b: Ball) -> Ball:
    apart = np.abs(a.value - b.value) > a.error + b.error
    return Ball(a.value == b.value, np.where((a.error + b.error == 0) | apart, 0, 1))


RULES: dict[Op, Callable[..., Ball]] = {
    Op.NEG: operator.neg,
    Op.ABS: abs,
    Op.FLOOR: partial(monotone, np.floor),
    Op.SQRT: ball.sqrt,
    Op.EXP: ball.exp,
    Op.LOG: ball.log,
    Op.SIN: partial(ball.wave, np.sin),
    Op.COS: partial(ball.wave, np.cos),
    Op.TANH: ball.tanh,
    Op.SIGMOID: ball.sigmoid,
    Op.LEAKY_RELU: lambda x: ball.maximum(x, x * LEAK),
    Op.ADD: operator.add,
    Op.SUB: operator.sub,
    Op.MUL: operator.mul,
    Op.DIV: operator.truediv,
    Op.MAXIMUM: ball.maximum,
    Op.MINIMUM: partial(monotone, np.minimum),
    Op.LESS: operator.lt,
    Op.EQUAL: _equal,
    Op.WHERE: where,
}


def _matmul(guard: Guard, a: Ball, b: Ball, bias: Ball | None = None) -> Ball:
    plain = a @ b if bias is None else (a @ b).widened(_bias_rounding(a, b, bias)) + bias
    sound = np.isfinite(plain.value) | np.isinf(plain.error)
    if guard is Guard.NONE or sound.all():
        return plain
    depth, block, total = a.shape[-1], 1 if guard is Guard.FINITE_TERMS else 4, Ball(0)
    for start in range(0, depth + 1, block):
        span = slice(start, start + block)
        part = a[..., span] @ b[..., span, :] if start < depth else Ball(0)
        if bias is not None and start + block > depth:
            part = part + bias
        tested = part if guard is Guard.FINITE_TERMS else total + part
        bad = np.isnan(tested.value) if guard is Guard.NAN_BLOCKS else ~np.isfinite(tested.value)
        doubt = np.where(np.isinf(tested.error), np.inf, 0)
        total = where(bad, total, total + part).widened(doubt)
    return where(sound, plain, total)


def _bias_rounding(a: Ball, b: Ball, bias: Ball) -> Array:
    """A sum may start from the bias, and then rounds at the bias's scale on every step."""
    return np.asarray(a.shape[-1] * ball.ULP * np.nan_to_num(np.abs(bias.value), posinf=0))


def _packed(x: Ball) -> Array:
    both = np.empty(x.shape, np.complex128)
    both.real, both.imag = x.value, np.where(np.isnan(x.error), np.inf, x.error)
    return both


def _unpacked(both: Array) -> Ball:
    return Ball(both.real, both.imag)


class _Bounds(OpByOp):
    """Values are real parts and bounds imaginary ones, so moves and loops need no new rules."""

    def apply(self, tensor: Tensor, *inputs: Any) -> Any:
        op = tensor.op
        if op in (Op.CONSTANT, Op.INPUT):
            return _packed(ball.stored(super().apply(tensor).real))
        if op is Op.EQUAL and tensor.inputs[0] is tensor.inputs[1]:  # a test for NaN
            x = _unpacked(inputs[0])
            return _packed(Ball(x.value == x.value, np.isinf(x.error)))
        if op in RULES:
            return _packed(RULES[op](*map(_unpacked, inputs)))
        match tensor:
            case Reduce(op=Op.SUM, axis=axis):
                return _packed(_unpacked(inputs[0]).sum(axis + 2, keepdims=True))
            case Tensor(op=Op.TOTAL):
                return _packed(_unpacked(inputs[0]).sum((0, 1), keepdims=True))
            case Reduce(op=Op.MAX, axis=axis):
                return _packed(_unpacked(inputs[0]).max(axis + 2, keepdims=True))
            case KthLargest(k=k):
                x = _unpacked(inputs[0])
                return _packed(monotone(lambda v: np.sort(v)[..., -k, None], x, axis=-1))
            case Tensor(op=Op.TOP_K):  # its operands, as all indices here, are exact
                return super().apply(tensor, inputs[0].real)
            case Tensor(op=Op.PICK):
                return super().apply(tensor, inputs[0], inputs[1].real)
            case Tensor(op=Op.SCATTER):
                length = tensor.shape[1]
                rows = np.nan_to_num(inputs[1].real).clip(0, length - 1)  # as `rows_within`
                chosen = rows.astype(int)[..., None] == np.arange(length)
                terms = np.where(chosen[..., None], inputs[0][..., None, :], 0)
                return _packed(_unpacked(terms).sum(3))
            case Matmul(guard=guard):
                return _packed(_matmul(guard, *map(_unpacked, inputs)))
        return super().apply(tensor, *inputs)


def bounded(
    outputs: Sequence[Tensor], feeds: Mapping[str, Array], state: Array
) -> tuple[list[Ball], Ball]:
    """The outputs, shaped as a back end gives them, and the next state."""
    bars, packed_state = next(iter(feeds.values())).shape[:2], _packed(ball.stored(state))
    values = _Bounds(np.complex128, feeds, packed_state, bars).evaluate(outputs, {})
    shaped = (
        np.broadcast_to(value, (*bars, *x.shape)) if x.varying else value[0, 0]
        for x, value in zip(outputs, values, strict=True)
    )
    return [_unpacked(value) for value in shaped], _unpacked(packed_state)
