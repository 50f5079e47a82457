"""ONNX nodes while they are being written: light objects that turn into protobuf at the end."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from nnwkit.runtime.ir.tensor import Array

OPSET = 17
FLOAT, BOOL, INT64 = onnx.TensorProto.FLOAT, onnx.TensorProto.BOOL, onnx.TensorProto.INT64
_LARGEST_INLINE = 4
END = np.iinfo(np.int64).max  # of a slice

Writer = Callable[["Block"], str]  # adds nodes to a block, and names their result


def declare(
    name: str, shape: Sequence[int | str | None] | None = None, kind: int = FLOAT
) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, kind, shape)


@dataclass(eq=False)
class Node:
    op: str
    inputs: list[str]
    outputs: list[str]
    attributes: dict[str, Any]
    layer: int | None

    def reads(self) -> list[str]:
        """Its inputs, and what its subgraphs take from outside."""
        inner = (x.free_names() for x in self.attributes.values() if isinstance(x, Subgraph))
        return [*filter(None, self.inputs), *itertools.chain(*inner)]

    def proto(self) -> onnx.NodeProto:
        attributes = {
            key: value.proto() if isinstance(value, Subgraph) else value
            for key, value in self.attributes.items()
        }
        return helper.make_node(self.op, self.inputs, self.outputs, **attributes)


def free_names(nodes: Sequence[Node]) -> list[str]:
    """What `nodes` read and do not write, in order of first use."""
    written = {name for node in nodes for name in node.outputs}
    return [*dict.fromkeys(name for node in nodes for name in node.reads() if name not in written)]


@dataclass(eq=False)
class Subgraph:
    name: str
    nodes: list[Node]
    inputs: Sequence[onnx.ValueInfoProto]
    outputs: Sequence[onnx.ValueInfoProto]

    def free_names(self) -> list[str]:
        given = {value.name for value in self.inputs}
        return [name for name in free_names(self.nodes) if name not in given]

    def proto(self) -> onnx.GraphProto:
        nodes = [node.proto() for node in self.nodes]
        return helper.make_graph(nodes, self.name, self.inputs, self.outputs)


@dataclass
class Block:
    """A list of nodes. It shares its names and initializers with the blocks nested in it."""

    initializers: dict[str, Array] = field(default_factory=dict)
    _alike: dict[tuple[Any, ...], list[str]] = field(default_factory=dict)
    _numbers: Iterator[int] = field(default_factory=itertools.count)
    nodes: list[Node] = field(default_factory=list)
    layer: int | None = None  # that new nodes belong to

    def nested(self) -> "Block":
        return Block(self.initializers, self._alike, self._numbers)

    def name(self, stem: str) -> str:
        return f"{stem}_{next(self._numbers)}"

    def add(self, op: str, *inputs: Any, **attributes: Any) -> str:
        """An input is a name, or else a constant: a float, integers or an array."""
        return self.add_many(op, 1, *inputs, **attributes)[0]

    def add_many(self, op: str, count: int, *inputs: Any, **attributes: Any) -> list[str]:
        names = [x if isinstance(x, str) else self.constant(x) for x in inputs]
        outputs = [self.name(op.lower()) for _ in range(count)]
        self.nodes.append(Node(op, names, outputs, attributes, self.layer))
        return list(outputs)

    def constant(self, values: Any, path: str = "") -> str:
        """An initializer is named by the `path` of the buffer that its values come from."""
        array = np.asarray(values)
        kind = {"f": np.float32, "b": np.bool_}.get(array.dtype.kind, np.int64)
        array = array.astype(kind, copy=False)
        # Shape inference sees only the constants of its own subgraph.
        if array.size <= _LARGEST_INLINE or not isinstance(values, np.ndarray):
            return self.add("Constant", value=numpy_helper.from_array(array))
        alike = self._alike.setdefault((path, array.shape, kind), [])
        for name in alike:
            if np.array_equal(self.initializers[name], array, equal_nan=True):
                return name
        is_free = path and path not in self.initializers
        alike.append(name := path if is_free else self.name(path or "table"))
        self.initializers[name] = array
        return name

    def needed_for(self, outputs: Iterable[str]) -> list[Node]:
        wanted, kept = set(outputs), []
        for node in reversed(self.nodes):
            if wanted.intersection(node.outputs):
                wanted.update(node.reads())
                kept.append(node)
        return kept[::-1]

    def subgraph(
        self, outputs: Sequence[onnx.ValueInfoProto], inputs: Sequence[onnx.ValueInfoProto] = ()
    ) -> Subgraph:
        """This block as a branch or a loop's body, each output written by a node of its own."""
        unclaimed = {name for node in self.nodes for name in node.outputs}
        for output in outputs:
            if output.name not in unclaimed:
                output.name = self.add("Identity", output.name)
            unclaimed.discard(output.name)
        nodes = self.needed_for(output.name for output in outputs)
        return Subgraph(self.name("block"), nodes, inputs, outputs)

    def branch(self, *outputs: str) -> Subgraph:
        return self.subgraph([declare(name) for name in outputs])

    def choose(self, test: str, shape: Sequence[int], then: Writer, otherwise: Writer) -> str:
        """What one of two writers gives, for other nodes to read. A size that varies is -1.

        OpenVINO loses the result of an `If` whenever it is larger than on the calls before,
        unless it is an output of its graph. So such an `If` is the body of a loop of one round.
        """

        def chosen(block: Block) -> str:
            branches = {}
            for key, write in (("then_branch", then), ("else_branch", otherwise)):
                inner = block.nested()
                branches[key] = inner.branch(inner.add("Reshape", write(inner), shape))
            return block.add("If", test, **branches)

        if -1 not in shape:
            return chosen(self)
        body = self.nested()
        result = declare(chosen(body), [None if size == -1 else size for size in shape])
        return self.add("Reshape", self.loop(1, [], body, [], [result])[0], shape)

    def loop(
        self,
        rounds: int | str,
        starts: Sequence[str],
        body: "Block",
        taken: Sequence[onnx.ValueInfoProto],
        given: Sequence[onnx.ValueInfoProto],
        index: str = "",
    ) -> list[str]:
        """`body` turns `taken` into the first of `given`; the rest are stacked, round by round.

        There must be a round, or else OpenVINO gives nothing.
        """
        going = declare(self.name("going"), [], BOOL)
        counter = declare(index or self.name("index"), [], INT64)
        step = body.subgraph([declare(going.name, [], BOOL), *given], [counter, going, *taken])
        return self.add_many("Loop", len(given), rounds, True, *starts, body=step)

    def is_set(self, x: str) -> str:
        """Whether `x` is not 0.

        A `Cast` to bool will not do. OpenVINO's gives false for NaN, and after a `Split` it reads
        the first part, whichever it was given.
        """
        return self.add("Not", self.add("Equal", x, 0.0))

    def fence(self, x: str) -> str:
        """`x` itself, through a node that is part of none of OpenVINO's patterns of products."""
        return self.add("LeakyRelu", x, alpha=1.0)

    def slice(self, x: str, start: int, stop: int, axis: int = 0) -> str:
        return self.add("Slice", x, [start], [stop], [axis])

    def is_number(self, x: str) -> str:
        """Whether `x` is not NaN.

        `IsNaN` will not do. Without AVX-512, OpenVINO's overwrites its operand's register, so the
        nodes that are fused with it read zeros. It fuses them wherever shapes are fixed.
        """
        return self.add("Equal", x, x)

    def is_finite(self, x: Any) -> str:
        return self.add("Less", self.add("Abs", x), np.inf)

    def total(self, x: str) -> str:
        """A scalar that is finite only if all of `x` is."""
        return self.add("ReduceSum", x, keepdims=0)
