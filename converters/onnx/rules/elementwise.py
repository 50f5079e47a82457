"""Rules for the element-wise ops."""

import math
from collections.abc import Sequence

from nnwkit.converters.onnx import patterns
from nnwkit.converters.onnx.emitter import Emitter, Value, without_units
from nnwkit.runtime.ir.tensor import LEAK, Op, Shape, Tensor, broadcast_shape, constant, unshaped

PLAIN = {
    op: op.name.title()
    for op in (
        *(Op.NEG, Op.ABS, Op.LOG, Op.SIN, Op.COS, Op.TANH),
        *(Op.ADD, Op.SUB, Op.MUL, Op.DIV),
    )
}
_ALWAYS_WHOLE = 2.0**23
_LARGEST_WIDENED = 1 << 13
_SIGMOID_SATURATES = 18  # past this, it is within 2e-8 of 0 or 1


def widened(x: Tensor, shape: Shape) -> Tensor:
    """A small constant written out in full, because broadcasting along short rows is slow."""
    small = not x.varying and x.size > 1 and math.prod(shape) <= _LARGEST_WIDENED
    return x.broadcast(*shape) if small else x


def aligned(e: Emitter, inputs: Sequence[Tensor], booleans: int = 0) -> tuple[list[str], Shape]:
    """Operands that broadcast together, the first `booleans` as such, and the result's layout."""
    shape = broadcast_shape(*(x.shape for x in inputs))
    inputs = [widened(x, shape) for x in inputs]
    whole = [x for x in inputs if x.varying and x.shape == shape]
    fills = [e.fill_value(x) if whole else None for x in inputs]
    if all(x in whole or fill is not None for x, fill in zip(inputs, fills, strict=True)):
        layouts = [e.value(whole[0]).layout] * (len(inputs) + 1)
    else:
        layouts, _ = without_units([*(x.shape for x in inputs), shape])
    names = [
        e.operand(x, layout, position < booleans)
        if fill is None
        else _number(e, fill != 0 if position < booleans else fill)
        for position, (x, fill, layout) in enumerate(zip(inputs, fills, layouts, strict=False))
    ]
    return names, layouts[-1]


def _number(e: Emitter, value: float) -> str:
    # OpenVINO's `reshape` fails on a product to which a number without an axis is added.
    return e.block.constant([value] if e.portable else value)


def mapped(e: Emitter, op: str, *inputs: Tensor, **attributes: float) -> Value:
    names, layout = aligned(e, inputs)
    return Value(e.add(op, *names, **attributes), layout)


def _logical(e: Emitter, op: str, *inputs: Tensor) -> Value:
    names, layout = aligned(e, inputs, booleans=len(inputs))
    return Value(e.add(op, *names), layout, boolean=True)


def emit_plain(e: Emitter, x: Tensor) -> Value:
    first, last = x.inputs[0], x.inputs[-1]
    if x.op is Op.MUL and e.is_boolean(first) and e.is_boolean(last):
        return _logical(e, "And", first, last)
    if x.op is Op.SUB and patterns.scalar(first) == 1 and e.is_boolean(last):
        return _logical(e, "Not", last)
    result = mapped(e, PLAIN[x.op], *x.inputs)
    if e.portable and _is_second_sum(x):
        # At fixed shapes, OpenVINO takes this for masked attention, and then fails to compile.
        return Value(e.block.fence(result.name), result.layout)
    return result


def _is_second_sum(x: Tensor) -> bool:
    """Whether `x` adds to the sum of a term and a matrix product, which an accumulation ends in."""

    def terms(y: Tensor) -> list[Tensor]:
        return [*map(unshaped, y.inputs)] if y.op is Op.ADD else []

    return any(z.op in (Op.MATMUL, Op.ACCUMULATE) for y in terms(x) for z in terms(y))


def emit_exp(e: Emitter, x: Tensor) -> Value:
    (source,), layout = aligned(e, x.inputs)
    return Value(_exponential(e, source), layout)


def _exponential(e: Emitter, x: str) -> str:
    if not e.portable:
        return e.add("Exp", x)
    # OpenVINO's Exp gives infinity for NaN, and from 88.4 on, where there is room up to 88.7.
    root = e.add("Exp", e.add("Mul", x, 0.5))
    return e.add("Where", e.block.is_number(x), e.add("Mul", root, root), x)


def emit_sqrt(e: Emitter, x: Tensor) -> Value:
    if x in e.nan_free:
        return mapped(e, "Sqrt", *x.inputs)
    # In ONNX Runtime 1.20 and earlier, Sqrt gives NaN for infinity and 0 for a subnormal number.
    return mapped(e, "Pow", *x.inputs, constant(0.5).ranked(x.rank))


def emit_floor(e: Emitter, x: Tensor) -> Value:
    # ONNX Runtime 1.14 takes Floor through an int32.
    (source,), layout = aligned(e, x.inputs)
    small = e.add("Less", e.add("Abs", source), _ALWAYS_WHOLE)
    return Value(e.add("Where", small, e.add("Floor", source), source), layout)


def emit_leaky_relu(e: Emitter, x: Tensor) -> Value:
    return mapped(e, "LeakyRelu", *x.inputs, alpha=LEAK)


def emit_sigmoid(e: Emitter, x: Tensor) -> Value:
    (source,) = x.inputs
    if x in e.coarse:
        clip = patterns.clipped(source)
        idle = clip and min(-clip[1], clip[2]) >= _SIGMOID_SATURATES
        return mapped(e, "Sigmoid", clip[0] if clip and idle else source)
    # ONNX Runtime's Sigmoid has no correct digit below 1e-7.
    negated = mapped(e, "Neg", source)
    denominator = e.add("Add", _exponential(e, negated.name), 1.0)
    return Value(e.add("Reciprocal", denominator), negated.layout)


def emit_extreme(e: Emitter, x: Tensor) -> Value:
    if all(map(e.is_boolean, x.inputs)):
        return _logical(e, "Or" if x.op is Op.MAXIMUM else "And", *x.inputs)
    if x in e.nan_free and (clip := patterns.clipped(x)) and x.inputs[0] in e.nan_free:
        (source,), layout = aligned(e, clip[:1])
        return Value(e.add("Clip", source, *clip[1:]), layout)
    names, layout = aligned(e, x.inputs)
    result = e.add("Max" if x.op is Op.MAXIMUM else "Min", *names)
    if x in e.nan_free or patterns.is_barrier(x):
        return Value(result, layout)
    for name, operand in zip(names, x.inputs, strict=True):
        if e.fill_value(operand) is None:  # runtimes differ on NaN
            result = e.add("Where", e.block.is_number(name), result, name)
    return Value(result, layout)


def emit_compare(e: Emitter, x: Tensor) -> Value:
    result = mapped(e, x.op.name.title(), *x.inputs)
    return Value(result.name, result.layout, boolean=True)


def emit_where(e: Emitter, x: Tensor) -> Value:
    names, layout = aligned(e, x.inputs, booleans=1)
    return Value(e.add("Where", *names), layout)
