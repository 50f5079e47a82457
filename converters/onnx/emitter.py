"""Walks the IR and writes its nodes. The rule for each op is in `rules/`."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from nnwkit.converters.onnx.blocks import FLOAT, Block
from nnwkit.runtime.ir.evaluation import fold
from nnwkit.runtime.ir.tensor import Array, Op, Shape, State, Tensor, ordered, source_path, unshaped


@dataclass(frozen=True)
class Value:
    """An ONNX tensor of shape [bars * layout[0], *layout[1:]].

    The layout is whatever the op that made it found handy, so a reshape costs a node only where
    the next op needs another.
    """

    name: str
    layout: Shape
    boolean: bool = False


Rule = Callable[["Emitter", Any], Value]  # the tensor is of its op's own class


@dataclass
class Emitter:
    rules: Mapping[Op, Rule]
    block: Block
    single_bar: bool
    clock: str  # a tensor with a row for each bar
    states: dict[State, str]  # before the first bar: flat, oldest row first
    portable: bool = False  # avoids, at some cost, the forms that OpenVINO computes wrongly
    nan_free: set[Tensor] = field(default_factory=set)  # ops that may ignore special values
    coarse: set[Tensor] = field(default_factory=set)  # where an absolute error of 1e-7 is harmless
    speculating: bool = False  # results count only if every value stays finite
    arrays: dict[Tensor, Array] = field(default_factory=dict)
    values: dict[Tensor, Value] = field(default_factory=dict)
    carries: dict[Tensor, list[Tensor]] = field(default_factory=dict)  # by scan
    next_states: dict[State, str] = field(default_factory=dict)  # flat
    views: dict[tuple[Value, Shape, bool], str] = field(default_factory=dict)
    # Tensors that also exist as matrices [their last axis, bars * the rest].
    turned: dict[Tensor, Value] = field(default_factory=dict)

    def nested(self, values: dict[Tensor, Value], single_bar: bool) -> "Emitter":
        """For a subgraph that is given `values`."""
        return replace(self.inside(self.block.nested()), single_bar=single_bar, values=values)

    def inside(self, block: Block) -> "Emitter":
        """For a nested block that is given nothing."""
        return replace(self, block=block, values={}, views={}, turned={})

    def with_values(self, values: dict[Tensor, Value]) -> "Emitter":
        """For one more step of an unrolled loop."""
        return replace(self, values=values)

    def forget_shortcuts(self) -> None:
        """Between layers, so that only floats pass from one to the next, each in one form."""
        self.views, self.turned = {}, {}
        self.values = {x: value for x, value in self.values.items() if not value.boolean}

    def add(self, op: str, *inputs: Any, **attributes: Any) -> str:
        return self.block.add(op, *inputs, **attributes)

    def value(self, tensor: Tensor) -> Value:
        """Write what is still missing of a varying tensor."""
        if unshaped(tensor) not in self.values:
            for x in ordered([tensor], stop=lambda x: x in self.values or not x.varying):
                if x.varying and x.op is not Op.RESHAPE and x not in self.values:
                    self.values[x] = self.rules[x.op](self, x)
        return self.values[unshaped(tensor)]

    def bind(self, tensor: Tensor, value: Value) -> None:
        self.values[unshaped(tensor)] = value

    def array(self, tensor: Tensor) -> Array:
        """The numbers of a tensor that does not vary."""
        source = unshaped(tensor)
        if source not in self.arrays:
            self.arrays[source] = np.ascontiguousarray(fold([source])[0])
        return self.arrays[source].reshape(tensor.shape)

    def fill_value(self, tensor: Tensor) -> float | None:
        """What all elements equal, if they do. Unlike `number`, it looks into weights too."""
        if tensor.varying:
            return None
        array = self.array(tensor).ravel()
        return float(array[0]) if array[0] == array[-1] and (array == array[0]).all() else None

    def is_boolean(self, tensor: Tensor) -> bool:
        return tensor.varying and self.value(tensor).boolean

    def view(self, value: Value, layout: Shape, boolean: bool = False) -> str:
        if (value.layout, value.boolean) == (layout, boolean):
            return value.name
        key = (value, layout, boolean)
        if key not in self.views:
            if value.boolean != boolean:
                source = self.view(value, layout, value.boolean)
                self.views[key] = (
                    self.block.is_set(source) if boolean else self.add("Cast", source, to=FLOAT)
                )
            else:
                same_rows = 0 if layout[0] == value.layout[0] else -1
                rows = layout[0] if self.single_bar else same_rows
                self.views[key] = self.add("Reshape", value.name, [rows, *layout[1:]])
        return self.views[key]

    def operand(self, tensor: Tensor, layout: Shape, boolean: bool = False) -> str:
        """`tensor` for an op that broadcasts: a constant has one bar."""
        if tensor.varying:
            return self.view(self.value(tensor), layout, boolean)
        array = self.array(tensor).reshape(layout)
        return self.block.constant(array != 0 if boolean else array, source_path(tensor))

    def rows(self, tensor: Tensor, shape: Shape, like: str | None = None) -> str:
        """`tensor` as [bars, *shape], even if it is constant. `like` has a row for each bar."""
        if tensor.varying or self.single_bar:
            return self.operand(tensor, (1, *shape))
        fill = self.fill_value(tensor)
        source = self.operand(tensor, (1, *shape)) if fill is None else fill
        return self.add("Expand", source, self.add("Concat", self.bars(like), shape, axis=0))

    def spread(self, tensor: Tensor) -> Value:
        """The value of any tensor: a constant is repeated for each bar."""
        if tensor.varying:
            return self.value(tensor)
        return Value(self.rows(tensor, (tensor.size,)), (1, tensor.size))

    def total(self, tensor: Tensor) -> str:
        """A scalar that is finite only if all of a varying tensor is."""
        value = self.turned.get(unshaped(tensor)) or self.spread(tensor)
        return self.block.total(self.view(value, value.layout))

    def carried(self, x: str, one_row: bool = False) -> str:
        """`x` as a loop's body hands it to the next round.

        OpenVINO may keep it in the buffer of one of the body's inputs, and overwrite it with that
        input's next value. A running sum of one term forces a copy that is not optimized away.
        """
        if not self.portable:
            return x
        if one_row:
            return self.add("CumSum", x, 0)
        return self.add("Squeeze", self.add("CumSum", self.add("Unsqueeze", x, [0]), 0), [0])

    def bars(self, like: str | None = None) -> str:
        """The number of bars, as a vector of one."""
        return self.add("Shape", like or self.clock, end=1)


def without_units(shapes: Sequence[Shape], axis: int | None = None) -> tuple[list[Shape], int]:
    """Layouts without the axes, other than `axis`, that are 1 in all; and where `axis` ends up."""
    kept = [i for i, sizes in enumerate(zip(*shapes, strict=True)) if math.prod(sizes) > 1]
    kept = sorted({*kept, axis}) if axis is not None else kept
    layouts = [(1, *([shape[i] for i in kept] or [1])) for shape in shapes]
    return layouts, 0 if axis is None else kept.index(axis) + 1
