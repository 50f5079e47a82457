"""Each op in NumPy, as plainly as it can be said.

Every array leads with [streams, time], which are [1, 1] where a tensor does not vary.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from nnwkit.runtime.ir.tensor import (
    GUARD_BLOCK,
    LEAK,
    MOVEMENTS,
    Accumulate,
    Array,
    Body,
    Carry,
    Concat,
    Constant,
    Guard,
    History,
    HostVariable,
    Input,
    KthLargest,
    Matmul,
    Op,
    Permute,
    Reduce,
    Scan,
    Shape,
    Slice,
    State,
    Take,
    Tensor,
    ordered,
)

UFUNCS: dict[Op, Callable[..., Any]] = {
    Op.NEG: np.negative,
    Op.ABS: np.abs,
    Op.FLOOR: np.floor,
    Op.SQRT: np.sqrt,
    Op.EXP: np.exp,
    Op.LOG: np.log,
    Op.SIN: np.sin,
    Op.COS: np.cos,
    Op.TANH: np.tanh,
    Op.SIGMOID: lambda x: 1 / (1 + np.exp(-x)),
    Op.LEAKY_RELU: lambda x: np.maximum(x, x * LEAK),
    Op.ADD: np.add,
    Op.SUB: np.subtract,
    Op.MUL: np.multiply,
    Op.DIV: np.divide,
    Op.MAXIMUM: np.maximum,
    Op.MINIMUM: np.minimum,
    Op.LESS: lambda a, b: (a < b).astype(a.dtype),
    Op.EQUAL: lambda a, b: (a == b).astype(a.dtype),
    Op.WHERE: np.where,
}


def _matmul(guard: Guard, a: Array, b: Array, bias: Array | None = None) -> Array:
    if b.size == b.shape[-2] * b.shape[-1]:  # one product for all bars, not one for each
        rows = a.reshape(-1, a.shape[-1]) @ b.reshape(b.shape[-2:])
        product: Array = rows.reshape(*a.shape[:-1], -1)
    else:
        product = a @ b
    if bias is not None:
        product = product + bias
    if guard is not Guard.NONE and not np.isfinite(product).all():
        return np.where(np.isfinite(product), product, _guarded_matmul(guard, a, b, bias))
    return product


def _guarded_matmul(guard: Guard, a: Array, b: Array, bias: Array | None) -> Array:
    depth, block = a.shape[-1], 1 if guard is Guard.FINITE_TERMS else GUARD_BLOCK
    total = np.zeros((), a.dtype)
    for start in range(0, depth + 1, block):
        terms = range(start, min(start + block, depth))
        part: Any = sum(a[..., k, None] * b[..., k, None, :] for k in terms)
        if bias is not None and start + block > depth:
            part = part + bias
        tested = part if guard is Guard.FINITE_TERMS else total + part
        dropped = np.isnan(tested) if guard is Guard.NAN_BLOCKS else ~np.isfinite(tested)
        total = np.where(dropped, total, total + part)
    return total


def _flat_rows(tables: Array, indices: Array) -> Array:
    """Each index as the number of a row among those of all `tables`."""
    *lead, rows, _ = tables.shape
    firsts = np.arange(0, math.prod(lead) * rows, rows).reshape(*lead, 1)
    return firsts + indices.astype(np.intp)


def _scatter(shape: Shape, rows: Array, indices: Array) -> Array:
    sums, columns = np.zeros((*rows.shape[:2], *shape), rows.dtype), shape[-1]
    places = _flat_rows(sums, indices)[..., None] * columns + np.arange(columns)
    np.add.at(sums.reshape(-1), places.ravel(), rows.ravel())
    return sums


def _along(axis: int, index: slice | int) -> tuple[slice | int, ...]:
    return (slice(None),) * (axis + 2) + (index,)


def move(tensor: Tensor, x: Array) -> Array:
    """Apply one of the `MOVEMENTS`."""
    if tensor.op is Op.RESHAPE:
        return x.reshape(x.shape[:2] + tensor.shape)
    match tensor:
        case Permute(axes=axes):
            return x.transpose(0, 1, *(axis + 2 for axis in axes))
        case Slice(axis=axis, start=start, step=step):
            stop = start + step * tensor.shape[axis]
            return x[_along(axis, slice(start, None if stop < 0 else stop, step))]
        case Take(axis=axis, indices=indices):
            return np.take(x, indices, axis + 2)
    return np.broadcast_to(x, x.shape[:2] + tensor.shape)


@dataclass
class Evaluator:
    """Runs ops on one chunk of bars."""

    dtype: DTypeLike
    feeds: Mapping[str, Array]
    state: Array
    bars: tuple[int, ...] = (1, 1)  # streams, time

    def evaluate(self, roots: Sequence[Tensor], known: Mapping[Tensor, Any]) -> list[Array]:
        order = [x for x in ordered(roots, stop=known.__contains__) if x not in known]
        last_use = {x: tensor for tensor in order for x in tensor.inputs}
        values, kept = dict(known), set(roots)
        with np.errstate(all="ignore"):
            for tensor in order:
                values[tensor] = self.apply(tensor, *(values[x] for x in tensor.inputs))
                for x in set(tensor.inputs) - kept:
                    if last_use[x] is tensor:
                        del values[x]
        return [values[root] for root in roots]

    def apply(self, tensor: Tensor, *inputs: Any) -> Any:
        op = tensor.op
        if op in UFUNCS:
            return UFUNCS[op](*inputs)
        if op in MOVEMENTS:
            return move(tensor, inputs[0])
        x: Any = inputs[0] if inputs else None
        match tensor:
            case Matmul(guard=guard):
                return _matmul(guard, *inputs)
            case Constant() | HostVariable():
                return np.asarray(tensor.values, self.dtype)[None, None]
            case Input(name=name):
                return np.asarray(self.feeds[name], self.dtype).reshape(*self.bars, *tensor.shape)
            case Concat(axis=axis):
                return np.concatenate(_same_bars(inputs), axis + 2)
            case Reduce(op=Op.SUM, axis=axis):
                return x.sum(axis + 2, keepdims=True)
            case Reduce(op=Op.MAX, axis=axis):
                return x.max(axis + 2, keepdims=True)
            case KthLargest(k=k):
                return np.partition(x, -k, -1)[..., -k, None]
            case Accumulate(axis=axis, body=body):
                return self._accumulate(axis, body, _same_bars(inputs))
            case History(state=state):
                return self._history(x, state)
            case Scan(body=body, states=states):
                return self._scan(body, states, inputs)
            case Carry(index=index):
                return x[index]
        match op:
            case Op.PICK:
                return x.reshape(-1, x.shape[-1]).take(_flat_rows(x, inputs[1]), 0)
            case Op.SCATTER:
                return _scatter(tensor.shape, *_same_bars(inputs))
            case Op.TOP_K:
                return np.argsort(-x, kind="stable")[..., : tensor.shape[-1]].astype(self.dtype)
            case Op.REVERSE_TIME:
                return x[:, ::-1]
            case Op.TOTAL:
                return x.sum((0, 1), keepdims=True)
        raise NotImplementedError(op)

    def _stepper(self, body: Body, fixed: Mapping[Tensor, Array]) -> Callable[..., list[Array]]:
        """A function of the arguments that are not `fixed`. What follows from those is done now."""
        values, steps = dict(fixed), []
        changing = [x for x in body.arguments if x not in fixed]
        for tensor in ordered(body.results):
            if tensor.op is Op.ARGUMENT:
                continue
            if all(x in values for x in tensor.inputs):
                values[tensor] = self.apply(tensor, *(values[x] for x in tensor.inputs))
            else:
                rule = UFUNCS.get(tensor.op) or partial(self.apply, tensor)
                steps.append((tensor, rule, tensor.inputs))

        def step(*arguments: Array) -> list[Array]:
            values.update(zip(changing, arguments, strict=True))
            for tensor, rule, inputs in steps:
                values[tensor] = rule(*map(values.__getitem__, inputs))
            return [values[result] for result in body.results]

        return step

    def _accumulate(self, axis: int, body: Body, inputs: Sequence[Array]) -> Array:
        step = self._stepper(body, {})
        terms = [np.moveaxis(x, axis + 2, 0) for x in inputs]
        result = np.empty(terms[0].shape, self.dtype)
        carry = np.zeros_like(result[0])
        for index, now in enumerate(zip(*terms, strict=True)):
            (carry,) = step(carry, *now)
            result[index] = carry
        return np.moveaxis(result, 0, axis + 2)

    def _rows(self, state: State) -> Array:
        """A view of a state: [streams, rows, *shape], oldest first."""
        return self.state[:, state.span].reshape(-1, state.rows, *state.shape)[:, ::-1]

    def _history(self, x: Array, state: State) -> Array:
        before = self._rows(state)
        tape = np.concatenate([before, np.broadcast_to(x, (*self.bars, *state.shape))], 1)
        before[:] = tape[:, -state.rows :]
        return tape[:, np.arange(self.bars[1])[:, None] + np.arange(state.rows, 0, -1)]

    def _scan(
        self, body: Body, states: Sequence[State | None], inputs: Sequence[Array]
    ) -> list[Array]:
        streams, bars = self.bars
        given = dict(zip(body.arguments[len(states) :], inputs, strict=True))
        step = self._stepper(body, {x: value for x, value in given.items() if not x.varying})
        terms = [value for x, value in given.items() if x.varying]
        tapes = [np.zeros((streams, bars + 1, *x.shape), self.dtype) for x in body.results]
        kept = [(tape, self._rows(s)) for tape, s in zip(tapes, states, strict=True) if s]
        for tape, rows in kept:
            tape[:, 0] = rows[:, -1]
        carries = [tape[:, :1] for tape in tapes]
        for bar in range(bars):
            results = step(*carries, *[x[:, bar : bar + 1] for x in terms])
            carries = [tape[:, bar + 1 : bar + 2] for tape in tapes]
            for carry, result in zip(carries, results, strict=True):
                carry[...] = result
        for tape, rows in kept:
            rows[:] = tape[:, -2:]
        return [tape[:, 1:] for tape in tapes]


class OpByOp(Evaluator):
    """Every op goes through `apply`, also those in a loop, where `Evaluator` takes a shortcut."""

    def _stepper(self, body: Body, fixed: Mapping[Tensor, Array]) -> Callable[..., list[Array]]:
        changing = [x for x in body.arguments if x not in fixed]
        return lambda *now: self.evaluate(
            body.results, {**fixed, **dict(zip(changing, now, strict=True))}
        )


def _same_bars(arrays: Sequence[Array]) -> list[Array]:
    bars = max(x.shape[:2] for x in arrays)  # the others have [1, 1]
    return [x if x.shape[:2] == bars else np.broadcast_to(x, bars + x.shape[2:]) for x in arrays]


def fold(roots: Sequence[Tensor], dtype: DTypeLike = np.float32) -> list[Array]:
    """The values of tensors that depend on no input."""
    return [x[0, 0, ...] for x in Evaluator(dtype, {}, np.empty((1, 0))).evaluate(roots, {})]


def fixed_frontier(roots: Sequence[Tensor]) -> list[Tensor]:
    """The last tensors on each path to `roots` that depend on constants alone."""
    fixed: set[Tensor] = set()
    for x in ordered(roots):
        if x.op is Op.CONSTANT or (x.inputs and not x.varying and fixed.issuperset(x.inputs)):
            fixed.add(x)
    return [x for x in ordered(roots, stop=fixed.__contains__) if x in fixed]
