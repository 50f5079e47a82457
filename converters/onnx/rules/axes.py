"""Rules for the ops that move values along an axis, or reduce it."""

import numpy as np

from nnwkit.converters.onnx.blocks import END, FLOAT
from nnwkit.converters.onnx.emitter import Emitter, Value, without_units
from nnwkit.converters.onnx.patterns import run_length
from nnwkit.runtime.ir.tensor import Concat, Permute, Reduce, Shape, Slice, Take, Tensor


def along(e: Emitter, x: Tensor, axis: int, boolean: bool = False) -> tuple[str, int, Shape]:
    """For an op that changes only the length of `axis`: its operand, axis and result's layout."""
    (before, after), position = without_units([x.inputs[0].shape, x.shape], axis)
    return e.operand(x.inputs[0], before, boolean), position, after


def emit_broadcast(e: Emitter, x: Tensor) -> Value:
    (source,), boolean = x.inputs, e.is_boolean(x.inputs[0])
    (before, after), _ = without_units([source.shape, x.shape])
    return Value(e.add("Expand", e.operand(source, before, boolean), after), after, boolean)


def emit_permute(e: Emitter, x: Permute) -> Value:
    (source,), boolean = x.inputs, e.is_boolean(x.inputs[0])
    ((before,), _), ((after,), _) = without_units([source.shape]), without_units([x.shape])
    moved = [axis for axis in x.axes if source.shape[axis] > 1]
    order = [0, *(sorted(moved).index(axis) + 1 for axis in moved)]
    return Value(e.add("Transpose", e.operand(source, before, boolean), perm=order), after, boolean)


def emit_slice(e: Emitter, x: Slice) -> Value:
    boolean = e.is_boolean(x.inputs[0])
    source, position, layout = along(e, x, x.axis, boolean)
    stop = x.start + x.shape[x.axis] * x.step
    bounds = [x.start], [stop if stop >= 0 else -END], [position], [x.step]
    return Value(e.add("Slice", source, *bounds), layout, boolean)


def emit_take(e: Emitter, x: Take) -> Value:
    source, axis = x.inputs[0], x.axis
    boolean = e.is_boolean(source)
    run = run_length(x.indices.ravel(), source.shape[axis])
    table = x.indices.ravel()[::run] // run
    shapes = [source.resized(axis, count, run) for count in (source.shape[axis] // run, table.size)]
    (before, after), position = without_units(shapes, axis)
    taken = e.add("Gather", e.operand(source, before, boolean), table, axis=position)
    return Value(taken, after, boolean)


def emit_concat(e: Emitter, x: Concat) -> Value:
    (*layouts, layout), axis = without_units([*(part.shape for part in x.inputs), x.shape], x.axis)
    parts = list(zip(x.inputs, layouts, strict=True))
    like = next(e.operand(part, shape) for part, shape in parts if part.varying)
    names = [e.rows(part, shape[1:], like) for part, shape in parts]
    return Value(e.add("Concat", *names, axis=axis), layout)


def emit_sum(e: Emitter, x: Reduce) -> Value:
    source, axis, layout = along(e, x, x.axis)
    return Value(e.add("ReduceSum", source, [axis]), layout)


def emit_max(e: Emitter, x: Reduce) -> Value:
    source, axis, layout = along(e, x, x.axis)
    largest = e.add("ReduceMax", source, axes=[axis])
    if x in e.nan_free:
        return Value(largest, layout)
    if e.portable:  # OpenVINO's maximum is never below the lowest finite number
        above = e.add("Cast", e.add("Less", -np.inf, source), to=FLOAT)
        any_above = e.block.is_set(e.add("ReduceSum", above, [axis]))
        largest = e.add("Where", any_above, largest, -np.inf)
    # Runtimes differ on NaN, but a sum of magnitudes keeps it.
    all_numbers = e.block.is_number(e.add("ReduceSum", e.add("Abs", source), [axis]))
    largest = e.add("Where", all_numbers, largest, np.nan)
    return Value(largest, layout)
