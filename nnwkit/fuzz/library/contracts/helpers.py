"""Element-wise and matrix helpers."""

import numpy as np

from nnwkit.fuzz.ball import Array, Ball, concatenate, count_above, slopes, stored, where
from nnwkit.fuzz.library import maths
from nnwkit.fuzz.library.contract import (
    SLACK,
    Arguments,
    Expected,
    Launch,
    Output,
    Trial,
)
from nnwkit.fuzz.library.maths import CLASSIC, activated, deactivate, pullback
from nnwkit.fuzz.library.registry import Contracts
from nnwkit.fuzz.sizes import WIDE

CONTRACTS = Contracts()


@CONTRACTS.launch(
    "Dropout", "a[size], b[size], out y[size], size", "ceil_div(size, 4)", robust=True
)
def product(a: Ball, b: Ball) -> Ball:
    return a * b


def _spaced(t: Trial, name: str, rows: int, width: int) -> tuple[Ball, Array, int]:
    """A buffer whose rows lie apart, the index of their elements, and the gap."""
    gap = t.pick(name, (0, 1, 3)) if t.arity > 5 else 0
    index = np.arange(rows)[:, None] * (width + gap) + np.arange(width)
    return t.data(index.max() + 1), index, gap


def _combine(t: Trial, sign: int, by_element: bool) -> Launch:
    rows, width, factor = t.size("rows"), t.size("width", 17), t.real("multiplier", 0.5, 1, -3)
    (a, at_a, gap_a), (b, at_b, gap_b), (y, at_y, gap_y) = (
        _spaced(t, name, rows, width) for name in ("gap1", "gap2", "gap_out")
    )

    def expect() -> Expected:
        total, result = (a[at_a] + sign * b[at_b]) * factor, y.moved(np.copy)
        result.value[at_y], result.error[at_y] = total.value, total.error
        return {y: result}

    scalars = [factor] if by_element else [width, factor]
    arguments: Arguments = [a, b, y, *scalars, gap_a, gap_b, gap_y]
    launch = Launch(arguments, (rows, width if by_element else 1), expect, robust=True)
    return t.flagged(launch, rows * width)


@CONTRACTS.add("SumMatrix", "pppif", "pppifiii", "pppifiiipi")
def add(t: Trial) -> Launch:
    return _combine(t, 1, by_element=False)


@CONTRACTS.add("DifMatrix", "pppfiii")
def subtract(t: Trial) -> Launch:
    return _combine(t, -1, by_element=True)


class Views:
    """Buffers in which a kernel's matrices may start at an offset, as in 2026."""

    def __init__(self, t: Trial, matrices: list[Ball], has_offsets: bool) -> None:
        self.offsets = [
            t.pick(f"offset{at + 1}", (0, 1, 3)) if has_offsets else 0
            for at in range(len(matrices))
        ]
        self.buffers = [
            concatenate([t.uniform(offset), x.reshape(-1)]) if offset else x
            for x, offset in zip(matrices, self.offsets, strict=True)
        ]

    def holding(self, results: dict[int, Ball]) -> Expected:
        """Results by their buffer's position. What lies before an offset must stay."""
        return {
            self.buffers[at]: concatenate(
                [self.buffers[at].reshape(-1)[: self.offsets[at]], x.reshape(-1)]
            )
            for at, x in results.items()
        }


@CONTRACTS.add("SumVecMatrix", "pppfiii", "pppfiiipi")
def add_to_rows(t: Trial) -> Launch:
    shape = t.size("variables", 3), t.size("rows", 6, WIDE), t.size("columns", 17)
    vector, x = t.data(shape[0], 1, shape[2]), t.data(*shape)
    views = Views(t, [vector, x, Output(*shape)], has_offsets=True)
    factor = t.real("multiplier", 1, 0.5)
    launch = Launch(
        [*views.buffers, factor, *views.offsets],
        (*shape[1:], shape[0]),
        lambda: views.holding({2: (vector + x) * factor}),
        robust=True,
    )
    return t.flagged(launch)


@CONTRACTS.add("Sum5Matrix", "ppppppif")
def add_five(t: Trial) -> Launch:
    rows, width, factor = t.size("rows"), t.size("width", 17), t.real("multiplier", 0.2, 1, -3)
    terms, y = t.data(5, rows, width), Output(rows, width)
    arguments: Arguments = [*(terms[at] for at in range(5)), y, width, factor]
    return Launch(arguments, (rows,), lambda: {y: terms.sum(0) * factor}, robust=True)


def _parts(t: Trial) -> tuple[int, list[int], tuple[int, ...]]:
    """Rows, the widths of four parts of which the last two may be unused, and the global size."""
    rows, used = t.size("rows"), t.pick("parts", (2, 3, 4, 4))
    widths = [t.size(f"window{at + 1}") if at < used else 0 for at in range(4)]
    return rows, widths, (rows, t.size("lanes")) if t.kernel.dimensions > 1 else (rows,)


def _interleaved(buffers: list[Ball], widths: list[int]) -> Arguments:
    return [x for pair in zip(buffers, widths, strict=True) for x in pair]


@CONTRACTS.add("ConcatenateBuffers", "pipipipip")
def join(t: Trial) -> Launch:
    rows, widths, items = _parts(t)
    parts, y = [t.data(rows, max(width, 1)) for width in widths], Output(rows, sum(widths))
    used = [part for part, width in zip(parts, widths, strict=True) if width]
    return Launch(
        [*_interleaved(parts, widths), y], items, lambda: {y: concatenate(used)}, robust=True
    )


@CONTRACTS.add("DeconcatenateBuffers", "pipipipip")
def split(t: Trial) -> Launch:
    rows, widths, items = _parts(t)
    x, ends = t.data(rows, sum(widths)), np.cumsum(widths)
    parts = [Output(rows, width) if width else t.uniform(1) for width in widths]
    pieces = {y: x[:, end - n : end] for y, n, end in zip(parts, widths, ends, strict=True) if n}
    return Launch([*_interleaved(parts, widths), x], items, lambda: pieces, robust=True)


@CONTRACTS.launch(
    "Transpose", "x[rows, columns], out y[columns, rows]", "rows, columns, 1", robust=True
)
@CONTRACTS.launch(
    "TransposeRCD",
    "x[rows, columns, depth], out y[columns, rows, depth]",
    "rows, columns, depth",
    robust=True,
)
def transpose(x: Ball) -> Ball:
    return x.swapaxes(0, 1)


def _matrices(t: Trial, usual: int) -> tuple[Ball, Ball, tuple[int, ...]]:
    rows, depth = t.size("rows", 6, WIDE), t.size("depth", usual)
    columns = t.size("columns", 6, WIDE)
    variables = t.size("variables", 3) if t.kernel.dimensions == 3 else 1
    # A later form can use one right-hand matrix for all variables.
    shared = "ii" in t.kernel.signature and not t.flag("matrix_per_variable")
    right = t.uniform(1 if shared else variables, depth, columns)
    return t.uniform(variables, rows, depth), right, (rows, columns, variables)


@CONTRACTS.add("MatMult", "pppi", "pppii", "pppiiiii", "pppiiiiipi")
def matmul(t: Trial) -> Launch:
    left, right, items = _matrices(t, 67)
    left = t.data(*left.shape)
    views = Views(t, [left, right, Output(items[2], *items[:2])], has_offsets=t.arity > 5)
    arguments: Arguments = [*views.buffers, left.shape[-1], right.shape[0] > 1, *views.offsets]
    return t.flagged(
        Launch(arguments, items, lambda: views.holding({2: left @ right}), robust=True)
    )


@CONTRACTS.add("MatMultGrad", "pppppi", "pppppii", "pppppiiiiiii")
def matmul_gradient(t: Trial) -> Launch:
    left, right, items = _matrices(t, 9)
    grad = t.data(items[2], *items[:2])
    matrices = [left, Output(*left.shape), right, Output(*right.shape), grad]
    views = Views(t, matrices, has_offsets=t.arity > 7)

    def expect() -> Expected:
        to_left = pullback(lambda x: x @ right, left, grad)
        return views.holding({1: to_left, 3: pullback(lambda x: left @ x, right, grad)})

    arguments: Arguments = [*views.buffers, left.shape[-1], right.shape[0] > 1, *views.offsets]
    return Launch(arguments, items, expect)


@CONTRACTS.add("GateElementMul", "pppp", "pppppi")
def blend(t: Trial) -> Launch:
    size = t.size("size", 17)
    a, b, gate, y = t.data(size), t.data(size), t.uniform(size, low=0), Output(size)
    return t.flagged(
        Launch([a, b, gate, y], (size,), lambda: {y: gate * a + (1 - gate) * b}, robust=True)
    )


@CONTRACTS.add("GateElementMulGrad", "pppppppiii")
def blend_gradient(t: Trial) -> Launch:
    size, kinds = t.size("size"), [t.pick(f"activation{at}", CLASSIC) for at in (1, 2, 3)]
    a, b, gate = inputs = [maths.layer_output(t, kind, size) for kind in kinds]
    grad, results = maths.gradient(t, size), [Output(size) for _ in kinds]

    def expect() -> Expected:
        parts = zip(results, [gate, 1 - gate, a - b], inputs, kinds, strict=True)
        return {y: deactivate(t, grad * slope, x, kind) for y, slope, x, kind in parts}

    pairs = [x for pair in zip(inputs, results, strict=True) for x in pair]
    return Launch([*pairs, grad, *kinds], (size,), expect)


CONTRACTS.launch(
    "Activation", "x[size], out y[size], kind", "size", kind=maths.activation, robust=True
)(maths.activate)


@CONTRACTS.add("DeActivation", "pppi")
def activation_gradient(t: Trial) -> Launch:
    """The only contract that tries every activation's slope, so that a wrong one shows once."""
    size, kind = t.size("size", 17), maths.activation(t)
    # Below -0.75, two inputs of GELU share each output, which therefore gives no slope.
    x = t.uniform(size, low=-0.7 if kind == maths.GELU else -2, high=2)
    y, grad, result = stored(activated(x, kind).value), maths.gradient(t, size), Output(size)

    def expect() -> Expected:
        if kind in CLASSIC or t.either("activation unknown", False, True):
            return {result: deactivate(t, grad, y, kind)}
        all_at_once = np.ones((1, size))
        (measured,) = slopes(lambda x: activated(Ball(x), kind).value, x.value, all_at_once)
        slope = Ball(measured, 1e-5)
        if kind == maths.GELU:  # it has no closed form in the output, so an estimate will do
            slope = slope.widened(0.1 / SLACK)
        return {result: maths.clip_gradient(t, grad * slope)}

    return Launch([y, result, grad, kind], (size,), expect)


@CONTRACTS.add("TopKgates", "pppi")
def top_gates(t: Trial) -> Launch:
    """The k largest logits stay, less their maximum. The rest sink far below them."""
    gates, rows = t.size("gates", 67), t.size("rows", 3, WIDE)
    k = t.pick("k", range(1, min(gates, 4) + 1))
    x, noise, y = t.uniform(rows, 2, gates), t.uniform(rows, gates), Output(rows, gates)
    if not t.flag("noisy"):
        noise = stored(np.zeros(noise.shape))

    def expect() -> Expected:
        logits = x[:, 0] + noise * activated(x[:, 1], maths.SOFTPLUS)
        sunk = Ball(-2e38, (2e38 - 1e30) / SLACK)
        return {y: where(count_above(logits) < k - 0.5, logits - logits.max(keepdims=True), sunk)}

    return Launch([x, noise, y, k], (gates, rows), expect, (gates, 1))
