"""Small IR graphs that make the compiler use each of its kernels, in all their forms."""

import math
from collections.abc import Callable, Sequence

from nnwkit.fuzz.ball import ULP
from nnwkit.fuzz.choices import EDGES, Choices, flavoured
from nnwkit.fuzz.sizes import LONG, WIDE
from nnwkit.runtime.ir import ops
from nnwkit.runtime.ir.tensor import (
    ELEMENTWISE,
    Guard,
    Input,
    KthLargest,
    Op,
    State,
    Tensor,
    bar_input,
    concat,
    constant,
    elementwise,
    matmul,
)

# A CPU runs them all, so it also checks what a GPU would be given.
CPU_TUNINGS, GPU_TUNINGS = ("cpu4", "cpu8", "cpu16"), ("gpu8", "gpu64", "gpu256")
TUNINGS = ("native", *CPU_TUNINGS, *GPU_TUNINGS)
# Around the sizes of vectors, lanes and stacks of lanes.
BARS = (2, 3, 5, 9, 16, 17, 31, 33, 64, 65, 129, 255, 1031)


class Sketch:
    """A graph being drawn. Its kernels run on plain arrays for one bar, and else on lanes."""

    def __init__(self, choices: Choices, most_elements: int) -> None:
        self.choices, self.most_elements = choices, most_elements
        self.pick, self.flag = choices.pick, choices.flag
        self.inputs: list[Input] = []
        self.state_size = 0
        self.streams = self.bars = self.elements = 1
        self.finite_only = False  # the reference follows the rules for NaN slowly
        self.slack = 0.0  # of the largest result, for a kernel that rounds in another order

    def size(self, name: str, usual: int, most: int = WIDE, least: int = 1) -> int:
        size = self.choices.size(name, usual, most, least=least)
        self.finite_only |= size > max(usual, *EDGES)
        return size

    def long_sum(self) -> int:
        """Enough steps for several work-items to split them."""
        return self.size("steps", 515, LONG, least=64)

    def timeline(self, work: int, many_bars: bool = False, among: Sequence[int] = BARS) -> None:
        """Choose the bars and streams of a graph with about `work` elements for each bar."""
        if many_bars or self.pick("many_bars", (False, True, True)):
            self.streams = self.pick("streams", (1, 1, 2, 3))
            fitting = [bars for bars in among if bars * self.streams * work <= self.most_elements]
            self.bars = self.pick("bars", fitting or among[:1])
        self.elements = self.bars * self.streams * work

    def _input(self, *shape: int) -> Tensor:
        self.inputs.append(bar_input(f"x{len(self.inputs)}", *shape))
        return self.inputs[-1]

    def operand(self, *shape: int) -> Tensor:
        """An input, seen through one of the ways in which kernels address memory."""
        *leading, width = shape
        views = ("direct", "direct", "direct", "transposed", "strided", "reversed", "table", "row")
        match self.pick(f"view{len(self.inputs)}", views):
            case "transposed" if leading:
                return self._input(*leading[:-1], width, leading[-1]).transpose()
            case "strided":
                return self._input(*leading, 2 * width + 1)[..., 1::2]
            case "reversed":
                return self._input(*shape)[..., ::-1]
            case "table":
                return self._input(*shape).take(self.choices.random.integers(0, width + 1, width))
            case "row":
                return self._input(width).broadcast(*shape)
        return self._input(*shape)

    def extra(self, name: str, most: int = WIDE) -> int:
        """The size of an axis that older saved cases do not have."""
        return self.size(name, 3, most) if self.choices.offers(name) else 1

    def grouped(self, groups: int, rows: int, width: int) -> Tensor:
        """Groups have a further row and then a gap, so that no kernel can merge the two loops."""
        if groups == 1:
            return self.operand(rows, width)
        return self.operand(groups, rows + 2, width)[:, :-1]

    def weights(self, *shape: int) -> Tensor:
        finite = ("whole", "plain", "plain", "sparse")
        flavour = self.pick("weights", finite if self.finite_only else (*finite, "non-finite"))
        return constant(flavoured(self.choices.random, flavour, shape))

    def state(self, rows: int, *shape: int) -> State:
        state = State(self.state_size, rows, shape)
        self.state_size = state.span.stop
        return state

    def finish(self, y: Tensor) -> list[Tensor]:
        """With work that is fused into the kernel, or a later stage that waits for all of it."""
        match self.pick("then", ("nothing", "leaky_relu", "sigmoid", "add", "transpose", "share")):
            case "leaky_relu":
                return [ops.leaky_relu(y)]
            case "sigmoid":
                return [ops.sigmoid(y)]
            case "add":
                return [y + self.operand(*y.shape)]
            case "transpose":
                return [y.ranked(max(y.rank, 2)).transpose()]
            case "share":
                return [y, y - y.flatten()[::-1].reshape(*y.shape).max(keepdims=True)]
        return [y]


Drawer = Callable[[Sketch], list[Tensor]]
DRAWERS: dict[str, tuple[Drawer, tuple[str, ...]]] = {}


def drawer(name: str, tunings: tuple[str, ...] = TUNINGS) -> Callable[[Drawer], Drawer]:
    """Register how to reach `kernels/cl/<kernel>.cl`, or one form of it as `<kernel>/<form>`."""

    def register(function: Drawer) -> Drawer:
        DRAWERS[name] = function, tunings
        return function

    return register


def _arity(op: Op) -> int:
    if op is Op.WHERE:
        return 3
    return 2 if op.value >= Op.ADD.value else 1


@drawer("matmul")
def _matmul(s: Sketch) -> list[Tensor]:
    groups, rows = s.pick("groups", (1, 1, 2, 3)), s.size("rows", 33)
    steps, columns = s.size("steps", 67, LONG), s.size("columns", 129, LONG)
    right_is = s.pick("right", ("weights", "weights", "an input", "an input", "summed over bars"))
    work = groups * max(rows * columns * -(-steps // 8), (rows + columns) * steps)
    s.timeline(work, right_is == "summed over bars")
    left = s.operand(groups, rows, steps)
    shape = (groups if s.flag("grouped") else 1, steps, columns)
    right = s.weights(*shape) if right_is == "weights" else s.operand(*shape)
    if right_is == "summed over bars":
        return [ops.total(left @ right)]
    return _product(s, left, right)


def _product(s: Sketch, left: Tensor, right: Tensor) -> list[Tensor]:
    bias = s.weights(*right.resized(-2, 1)) if s.pick("bias", (False, True, True)) else None
    return s.finish(matmul(left, right, bias, Guard[s.pick("guard", list(Guard.__members__))]))


@drawer("matmul/staged", GPU_TUNINGS[::-1])
def _staged_matmul(s: Sketch) -> list[Tensor]:
    """Wide weights, which a work-group passes through local memory."""
    groups, rows = s.pick("groups", (1, 1, 2)), s.size("rows", 9, 257)
    steps, columns = s.size("steps", 67, LONG, least=32), s.size("columns", 300, LONG, least=32)
    s.timeline(groups * rows * (steps + columns), many_bars=True)
    return _product(s, s.operand(groups, rows, steps), s.weights(groups, steps, columns))


@drawer("matmul/wide", ("native",))
def _wide_matmul(s: Sketch) -> list[Tensor]:
    """Weights large both ways, for which a GPU may use its tensor cores."""
    rows, steps = s.pick("rows", (1, 2, 3)), s.size("steps", 521, LONG, least=128)
    columns = s.size("columns", 521, LONG, least=128)
    s.timeline(rows * (steps + columns), many_bars=True)
    weights = constant(flavoured(s.choices.random, "plain", (steps, columns)))
    s.finite_only |= steps * columns * s.bars * s.streams * rows > s.most_elements
    return _product(s, s.operand(rows, steps), weights)


@drawer("matmul/shared", GPU_TUNINGS[::-1])
def _split_k_matmul(s: Sketch) -> list[Tensor]:
    """Few, long sums, which several work-items split."""
    rows, columns, steps = s.size("rows", 5, 257), s.size("columns", 13, 257), s.long_sum()
    groups = s.extra("groups")
    s.timeline(groups * (rows + columns) * steps // 4)
    make = s.operand if s.flag("right_varies") else s.weights
    return _product(s, s.operand(groups, rows, steps), make(groups, steps, columns))


@drawer("matmul/tiled", ("gpu256", "gpu64"))
def _split_k_tiles(s: Sketch) -> list[Tensor]:
    """Split sums again, but each work-item has several, which take turns in local memory."""
    rows, columns = s.pick("rows", (1, 2, 3)), s.pick("columns", (4, 5, 8, 13, 31))
    steps = s.long_sum()
    s.timeline((rows + columns) * steps // 4, many_bars=True)
    return _product(s, s.operand(rows, steps), s.weights(steps, columns))


@drawer("matmul/blocked", CPU_TUNINGS)
def _blocked_attention(s: Sketch) -> list[Tensor]:
    """A run of stages with large results between them, which is cut into parts."""
    heads, queries = s.size("heads", 4, 257), s.size("queries", 17, least=3)
    keys, width = s.size("keys", 17, least=5), s.size("width", 5, 257)
    s.timeline(heads * queries * keys, many_bars=True)
    scores = s.operand(heads, queries, width) @ s.operand(heads, width, keys)
    if s.flag("sparse"):
        scores = scores - ops.kth_largest(scores, 3)
    return s.finish(ops.softmax(scores) @ s.operand(heads, keys, width))


@drawer("map")
def _map(s: Sketch) -> list[Tensor]:
    """Each function alone, so that its own accuracy is what is measured."""
    rows, width = s.size("rows", 33), s.pick("width", (*range(1, 10), 15, 16, 17, 33, 300, 4111))
    rows = min(rows, 9000 // width)
    s.timeline(rows * width * 4)
    operands = [s.operand(rows, width) for _ in range(3)]
    functions = sorted(ELEMENTWISE, key=lambda op: op.value)[s.pick("functions", range(3)) :: 3]
    # Stretched, so that ordinary values reach the ends of each approximation too.
    if scale := s.pick("scale", (None, 0.25, 8.0)):
        operands[0] = operands[0] * scale
    results = [elementwise(op, *operands[: _arity(op)]) for op in functions]
    if s.choices.offers("divisor"):  # a GPU divides by a number in a way of its own
        results.append(operands[1] / s.pick("divisor", (3.0, 1.1, 10_000.0, 0.3)))
    return [concat(results, s.pick("axis", (0, 1)))]


@drawer("reduce")
def _reduce(s: Sketch) -> list[Tensor]:
    others, steps = s.size("results", 67, LONG), s.size("steps", 257, LONG)
    over = s.pick("over", ("the last axis", "the first axis", "all bars"))
    groups = s.extra("groups")
    s.timeline(groups * others * steps, over == "all bars")
    axis = -2 if over == "the first axis" else -1
    x = s.grouped(groups, *((steps, others) if axis == -2 else (others, steps)))
    x = x * x if s.flag("squared") else x
    if over == "all bars":
        return s.finish(ops.total(x[..., :3]))
    return [*s.finish(x.sum(axis)), x.max(axis), x.min(axis)]


@drawer("reduce/shared", GPU_TUNINGS[::-1])
def _split_k_reduce(s: Sketch) -> list[Tensor]:
    others, steps = s.size("results", 33), s.long_sum()
    groups = s.extra("groups")
    s.timeline(groups * others * steps // 4)
    x = s.grouped(groups, others, steps)
    return s.finish((x - x.max(keepdims=True)).sum())


@drawer("select")
def _select(s: Sketch) -> list[Tensor]:
    rows, steps, groups = s.size("rows", 33), s.size("steps", 67), s.extra("groups")
    s.timeline(groups * rows * steps)
    x, k = s.grouped(groups, rows, steps), s.pick("k", range(1, steps + 1))
    largest = ops.kth_largest(x, k)
    outputs = s.finish(largest)
    if groups > 1 and s.choices.offers("bare") and s.pick("bare", (True, True, False)):
        terms = _unpacked(s, groups, rows, steps)
        outputs.append(KthLargest(Op.KTH_LARGEST, (terms,), largest.shape, k))
    return outputs


def _unpacked(s: Sketch, groups: int, rows: int, steps: int) -> Tensor:
    """For a bare op. `ops` packs an operand without gaps, which would leave no outer loop."""
    return ops.nan_to(s.operand(groups, rows + 2, steps), -math.inf)[:, :-1]


@drawer("rank")
def _rank(s: Sketch) -> list[Tensor]:
    rows, steps, groups = s.size("rows", 33), s.size("steps", 67), s.extra("groups")
    s.timeline(groups * rows * steps)
    k = s.pick("k", range(1, steps + 1))
    values, indices = ops.top_k(s.grouped(groups, rows, steps), k)
    outputs = [*s.finish(values), indices]
    if groups > 1:
        outputs.append(Tensor(Op.TOP_K, (_unpacked(s, groups, rows, steps),), indices.shape))
    return outputs


def _indices(s: Sketch, *shape: int) -> Tensor:
    """They start at 0, and some pass the end of a short table."""
    return abs(s.operand(*shape)) * 4


@drawer("gather")
def _gather(s: Sketch) -> list[Tensor]:
    groups, rows, columns = s.size("groups", 5), s.size("rows", 17), s.size("columns", 33)
    count = s.size("indices", 17)
    s.timeline(groups * (rows + count) * columns)
    table = (s.weights if s.flag("fixed_table") else s.operand)(groups, rows, columns)
    return s.finish(ops.pick_rows(table, _indices(s, groups, count)))


@drawer("scatter")
def _scatter(s: Sketch) -> list[Tensor]:
    groups, rows, count = s.size("groups", 33), s.size("rows", 17), s.size("indices", 33)
    columns = s.extra("columns")
    s.timeline(groups * (rows + count) * columns)
    if columns == 1:
        return s.finish(ops.scatter(s.operand(groups, count), _indices(s, groups, count), rows))
    # Whole rows, as in the gradient of a gather. Only the kernel keeps these indices inside.
    terms, places = s.operand(groups, count, columns), _indices(s, groups, count)
    return s.finish(Tensor(Op.SCATTER, (terms, places), (groups, rows, columns)))


@drawer("recur")
def _recur(s: Sketch) -> list[Tensor]:
    rows, width = s.size("rows", 9), s.size("width", 67)
    loops = ("along rows", "along columns", "over bars", "over bars, with a product")
    longer = loops[:1] if width > rows else loops[1:2]
    loop = s.pick("loop", (*longer * 4, *loops) if s.finite_only else loops)
    groups = s.extra("groups", 9)
    s.timeline(groups * rows * width * 4, loop.startswith("over bars"))
    x = s.grouped(groups, rows, width)
    if loop.startswith("along"):
        axis = x.rank - (1 if loop == "along rows" else 2)
        leaky = ops.accumulate(lambda y, term: ops.leaky_relu(y * 0.5 + term), x, axis=axis)
        return [ops.cumsum(x, axis), *s.finish(leaky)]
    states = [s.state(2, *x.shape) for _ in range(s.pick("carries", (1, 2, 3)))]
    mixes = loop.endswith("product") and width <= 300
    mixing = s.weights(width, width) / (2 * width) if mixes else None

    def step(*carries: Tensor) -> list[Tensor]:
        first = carries[0] * 0.5 if mixing is None else carries[0] @ mixing
        return [first + x, *(carry * 0.5 - first for carry in carries[1:])]

    return ops.scan(step, states)


@drawer("segments", ("gpu64", "gpu256"))
def _segments(s: Sketch) -> list[Tensor]:
    width, kept = s.size("width", 19, 257), s.pick("kept", (0.5, 0.9, 0.99))
    x = s.grouped(s.extra("groups", 9), 1, width)
    s.timeline(x.size * 4, many_bars=True, among=(257, 300, 1031))
    s.slack = 4 * ULP / (1 - kept)
    states = [s.state(2, *x.shape) for _ in range(s.pick("carries", (1, 2)))]

    def step(*carries: Tensor) -> list[Tensor]:
        first = carries[0] * kept + x
        return [first, *(carry * kept + (x - first) for carry in carries[1:])]

    return ops.scan(step, states)


def _across_bars(s: Sketch, x: Tensor) -> Tensor:
    """Reading other bars takes values off lanes and puts them back."""
    match s.pick("across", ("nothing", "history", "reversed")):
        case "history":
            return ops.history(x, s.state(s.pick("depth", (2, 3, 5)), *x.shape))
        case "reversed":
            return ops.reverse_time(x)
    return x


@drawer("from_rows")
def _from_rows(s: Sketch) -> list[Tensor]:
    width = s.size("width", 257, LONG)
    s.timeline(width * 5, many_bars=True)
    # A thin product makes the compiler stack several vectors of bars.
    x = _across_bars(s, s.operand(1, width))
    return [*s.finish(x), x @ s.weights(width, 2)] if s.flag("stacked") else s.finish(x)


@drawer("to_rows")
def _to_rows(s: Sketch) -> list[Tensor]:
    rows, width = s.size("rows", 5), s.size("width", 67, LONG)
    s.timeline(rows * width * 5, many_bars=True)
    x = s.operand(rows, width)
    x = x @ s.weights(width, width) if s.flag("stacked") and width <= WIDE else -x
    return [_across_bars(s, x), x[:, 0]]
