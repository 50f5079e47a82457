"""The rule for matrix products, and for the guards that keep NaN out of their sums."""

import math
from typing import Any

import numpy as np

from nnwkit.converters.onnx.blocks import FLOAT, Block, declare
from nnwkit.converters.onnx.emitter import Emitter, Value, without_units
from nnwkit.converters.onnx.rules.elementwise import widened
from nnwkit.runtime.ir.tensor import (
    ELEMENTWISE,
    GUARD_BLOCK,
    Guard,
    Matmul,
    Op,
    Shape,
    Tensor,
    is_guarded,
    ordered,
    unshaped,
)

_WIDEST_CHAINED = 256


def emit_matmul(e: Emitter, x: Matmul) -> Value:
    a, b, *bias = x.inputs
    depth, width = b.shape[-2:]
    if _is_affine(x):
        rows = a.size // depth
        layout: Shape = (rows, width)
        layouts: list[Shape] = [(rows, depth), (depth, width), (1, width)]
        operands = [e.operand(y, shape) for y, shape in zip(x.inputs, layouts, strict=False)]
        if e.portable and max(depth, width) <= _WIDEST_CHAINED and _follows_product(a):
            # For a few fixed bars, OpenVINO joins small products with the arithmetic around them,
            # and crashes if that adds a residual.
            operands[0] = e.block.fence(operands[0])
        if turned := _turned(e, a):
            product = e.add("Gemm", turned, *operands[1:], transA=1)
        else:
            product = e.add("Gemm" if bias else "MatMul", *operands)
    else:
        *layouts, layout = _stacked([y.shape for y in (*x.inputs, x)])
        operands = [e.operand(y, shape) for y, shape in zip(x.inputs, layouts, strict=True)]
        product = e.add("Mul" if depth == 1 else "MatMul", *operands[:2])
        for y, name in zip(bias, operands[2:], strict=True):
            wide = widened(y, x.shape)
            product = e.add("Add", product, name if wide is y else e.operand(wide, layout))
    if is_guarded(x):
        product = _guarded(e, x, Value(product, layout), operands, layouts)
    return Value(product, layout)


def turned_product(e: Emitter, x: Tensor, width: int) -> str | None:
    """`x` as [width, bars * rows], if it is a product that can be written that way round."""
    x = unshaped(x)
    if x.op is not Op.MATMUL or is_guarded(x) or not _is_affine(x) or x.shape[-1] != width:
        return None
    a, b, *bias = x.inputs
    depth, turned = a.shape[-1], _turned(e, a)
    weights = e.operand(b, (depth, width))
    rows = turned or e.operand(a, (a.size // depth, depth))
    columns = [e.operand(y, (width, 1)) for y in bias]
    product = e.add("Gemm", weights, rows, *columns, transA=1, transB=int(not turned))
    e.turned[x] = Value(product, (x.size // width, width))
    return product


def _turned(e: Emitter, x: Tensor) -> str | None:
    value = e.turned.get(unshaped(x))
    return value.name if value and value.layout[1] == x.shape[-1] else None


def _is_affine(x: Tensor) -> bool:
    """Whether one fixed matrix serves all rows of all bars."""
    a, b, *bias = x.inputs
    fixed = not any(y.varying for y in (b, *bias))
    return a.varying and fixed and b.size == math.prod(b.shape[-2:])


def _follows_product(x: Tensor) -> bool:
    """Whether only element-wise ops lie between a product with a fixed matrix and `x`."""
    passed = {*ELEMENTWISE, Op.RESHAPE} - {Op.LEAKY_RELU}
    reached = ordered([x], stop=lambda y: y.op not in passed)
    return any(y.op is Op.MATMUL and _is_affine(y) for y in reached)


def _stacked(shapes: list[Shape]) -> list[Shape]:
    """Layouts for stacks of matrices."""
    if all(math.prod(shape[:-2]) == 1 for shape in shapes):
        return [(1, *shape[-2:]) for shape in shapes]
    stacks, _ = without_units([shape[:-2] for shape in shapes])
    return [(*stack, *shape[-2:]) for stack, shape in zip(stacks, shapes, strict=True)]


def _guarded(
    e: Emitter, x: Matmul, product: Value, operands: list[str], layouts: list[Shape]
) -> str:
    """`product` if it is finite; otherwise with its unsound rows added up again, term by term."""
    # Constants are cut up here: old runtimes log a warning for each that they fold in a subgraph.
    parts = [
        name if y.varying else e.array(y).reshape(layout)
        for name, y, layout in zip(operands, x.inputs, layouts, strict=False)
    ]
    plain, rank = product.name, len(layouts[0])
    totals = e.add("ReduceSum", plain, list(range(1, rank)), keepdims=0)

    def repaired(block: Block) -> str:
        if e.single_bar:
            return _repaired(block, x, plain, parts, rank)
        found = block.add("NonZero", block.add("Not", block.is_finite(totals)))
        rows = block.add("Reshape", found, [-1])
        chosen = [block.add("Gather", y, rows) if isinstance(y, str) else y for y in parts]
        mended = _repaired(block, x, block.add("Gather", plain, rows), chosen, rank)
        return block.add("ScatterND", plain, block.add("Transpose", found), mended)

    # Tested by rows, so that the repair is never given none.
    sound = e.block.is_finite(e.block.total(e.add("Sub", totals, totals)))
    shape = product.layout if e.single_bar else (-1, *product.layout[1:])
    return e.block.choose(sound, shape, lambda _: plain, repaired)


def _repaired(block: Block, x: Matmul, product: str, operands: list[Any], rank: int) -> str:
    a, b, *bias = operands
    depth, guard = x.inputs[0].shape[-1], x.guard
    whole = depth - depth % GUARD_BLOCK

    def kept(block: Block, terms: Any) -> Any:
        if guard is not Guard.FINITE_TERMS:
            return terms
        if not isinstance(terms, str):
            return np.nan_to_num(terms, posinf=0, neginf=0)
        return block.add("Where", block.is_finite(terms), terms, 0.0)

    def partial_sum(block: Block, start: Any, stop: Any) -> str:
        left = _factors(block, a, start, stop, rank - 1, new_axis=rank)
        right = _factors(block, b, start, stop, rank - 2, new_axis=rank - 2)
        terms = kept(block, block.add("Mul", left, right))
        return block.add("ReduceSum", terms, [rank - 1], keepdims=0)

    def advanced(block: Block, total: str, part: str) -> str:
        trial = block.add("Add", total, part)
        if guard is Guard.NAN_BLOCKS:
            return block.add("Where", block.is_number(trial), trial, total)
        if guard is Guard.FINITE_BLOCKS:
            return block.add("Where", block.is_finite(trial), trial, total)
        return trial

    total = block.add("Cast", block.add("Less", product, -np.inf), to=FLOAT)  # zeros
    if whole:
        body = block.nested()
        index, before = body.name("index"), body.name("total")
        start = body.add("Mul", index, [GUARD_BLOCK])
        after = advanced(
            body, before, partial_sum(body, start, body.add("Add", start, GUARD_BLOCK))
        )
        taken, given = ([declare(name, [None] * rank)] for name in (before, after))
        (total,) = block.loop(whole // GUARD_BLOCK, [total], body, taken, given, index)
    last = [partial_sum(block, [whole], [depth])] if whole < depth else []
    last += [kept(block, name) for name in bias]
    if last:
        total = advanced(block, total, block.add("Add", *last) if len(last) > 1 else last[0])
    return block.add("Where", block.is_finite(product), product, total)


def _factors(block: Block, x: Any, start: Any, stop: Any, axis: int, new_axis: int) -> Any:
    if isinstance(x, str) or isinstance(start, str):
        return block.add("Unsqueeze", block.add("Slice", x, start, stop, [axis]), [new_axis])
    return np.expand_dims(x.take(range(start[0], stop[0]), axis), new_axis)
