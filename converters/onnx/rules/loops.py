"""Rules for the ops that carry state from bar to bar."""

from collections.abc import Sequence

import numpy as np

from nnwkit.converters.onnx import patterns
from nnwkit.converters.onnx.blocks import END, declare
from nnwkit.converters.onnx.emitter import Emitter, Value, without_units
from nnwkit.runtime.ir.tensor import (
    Carry,
    History,
    Op,
    Scan,
    Shape,
    State,
    Tensor,
    ordered,
    unshaped,
)


def kept_rows(tensor: Scan | History) -> dict[State, int]:
    """How many of its newest rows each state of a scan or history needs in order to go on."""
    if isinstance(tensor, History):
        return {tensor.state: tensor.state.rows - 1} if tensor.state.rows > 1 else {}
    read = set(ordered(tensor.body.results))
    carries = zip(tensor.states, tensor.body.arguments, strict=False)
    return {state: 1 for state, x in carries if state and x in read}


def _layout(x: Tensor) -> Shape:
    return without_units([x.shape])[0][0]


def emit_history(e: Emitter, x: History) -> Value:
    (source,), state = x.inputs, x.state
    newest = e.rows(source, (source.size,))
    if state.rows == 1:
        return Value(newest, (1, source.size))
    past = e.add("Reshape", e.states[state], [state.rows - 1, source.size])
    tape = e.add("Concat", past, newest, axis=0)
    e.next_states[state] = e.add("Reshape", e.block.slice(tape, 1 - state.rows, END), [-1])
    ages = np.arange(state.rows - 1, -1, -1)[None]
    if e.single_bar:
        return Value(e.add("Gather", tape, ages), (1, state.rows, source.size))
    bars = e.add("Range", 0, e.add("Squeeze", e.bars(newest)), 1)
    table = e.add("Add", e.add("Unsqueeze", bars, [1]), ages)
    return Value(e.add("Gather", tape, table), (1, state.rows, source.size))


def emit_scan(e: Emitter, loop: Scan) -> Value:
    """Only carries that feed each other share a loop. The rest is computed for all bars at once."""
    (before, after), states = patterns.opened(loop), loop.states
    e.carries[loop] = after
    first = {
        x: Value(e.add("Reshape", e.states[state], _layout(x)), _layout(x))
        for x, state in zip(before, states, strict=True)
        if state and state in e.states
    }
    if e.single_bar:
        e.values.update(first)
    for group, recurrent in _groups(before, after):
        if recurrent and not e.single_bar:
            _recur(e, {before[i]: after[i] for i in group}, first, after)
        for i in group:
            state = states[i]
            if state is None or before[i] not in first:
                continue
            last = rows = e.rows(after[i], _layout(before[i])[1:])
            if not e.single_bar:
                tape = e.add("Concat", first[before[i]].name, rows, axis=0)
                e.bind(before[i], Value(e.block.slice(tape, 0, -1), _layout(before[i])))
                last = e.block.slice(rows, -1, END)
            e.next_states[state] = e.add("Reshape", last, [-1])
    return Value("", ())


def emit_carry(e: Emitter, x: Carry) -> Value:
    return e.spread(e.carries[x.inputs[0]][x.index])


def _groups(before: Sequence[Tensor], after: Sequence[Tensor]) -> list[tuple[list[int], bool]]:
    """The carries that feed each other, each group after those it reads, and whether it loops."""
    reached = [set(ordered([x])) for x in after]
    reads = np.array([[x in tensors for x in before] for tensors in reached])
    for _ in before:
        reads |= reads @ reads
    reads_or_is = reads | np.eye(len(before), dtype=bool)
    order = np.argsort(reads_or_is.sum(1), kind="stable")
    groups = dict.fromkeys(
        tuple(np.flatnonzero(row)) for row in (reads_or_is & reads_or_is.T)[order]
    )
    return [([*map(int, group)], bool(reads[group[0], group[0]])) for group in groups]


def _recur(
    e: Emitter, steps: dict[Tensor, Tensor], first: dict[Tensor, Value], wanted: Sequence[Tensor]
) -> None:
    """One ONNX loop over bars. `steps` maps each carry to its next value."""
    inside = set(steps)
    for x in ordered(steps.values(), stop=e.values.__contains__):
        if x not in e.values and inside.intersection(x.inputs):
            inside.add(x)
    reached = ordered(steps.values(), stop=lambda x: x not in inside)
    border = [*dict.fromkeys(unshaped(x) for x in reached if x.varying and x not in inside)]
    results = [*dict.fromkeys(x for x in map(unshaped, wanted) if x in inside)]
    results = [_source_to_keep(x, [*steps, *steps.values()]) for x in results if x not in steps]

    # A tensor of a carry's size takes its layout, which spares the body a reshape.
    layouts = {x.size: _layout(x) for x in steps}
    given = {
        x: Value(e.block.name("bar"), _layout(x) if x in steps else layouts.get(x.size, _layout(x)))
        for x in (*steps, *border)
    }
    body = e.nested(dict(given), single_bar=True)
    outputs = [(x, _layout(carry)) for carry, x in steps.items()]
    outputs += [(x, body.value(x).layout) for x in results]
    ends = [body.operand(x, layout) for x, layout in outputs]
    ends[: len(steps)] = [body.carried(end, one_row=True) for end in ends[: len(steps)]]
    returned = [declare(name, layout) for name, (_, layout) in zip(ends, outputs, strict=True)]
    taken = [declare(value.name, value.layout) for value in given.values()]
    starts = [first[x].name for x in steps]
    if border:
        tapes = [e.operand(x, (1, *given[x].layout)) for x in border]
        step = body.block.subgraph(returned, taken)
        names = e.block.add_many(
            "Scan", len(outputs), *starts, *tapes, body=step, num_scan_inputs=len(tapes)
        )
    else:  # OpenVINO drops a tape that the body does not read, and with it the number of steps
        names = e.block.loop(e.add("Squeeze", e.bars()), starts, body.block, taken, returned)
    for name, (x, layout) in list(zip(names, outputs, strict=True))[len(steps) :]:
        e.bind(x, Value(name, (1, *layout)))


def _source_to_keep(x: Tensor, carried: Sequence[Tensor]) -> Tensor:
    """A carry that also leaves the loop is copied at every bar. If its last step needs only one
    tensor, it is cheaper to let that out, and to repeat the step for all bars at once."""
    varying = [unshaped(y) for y in x.inputs if y.varying]
    repeatable = x in carried and x.op in (Op.MUL, Op.DIV) and len(varying) == 1
    return varying[0] if repeatable and varying[0] not in carried else x
