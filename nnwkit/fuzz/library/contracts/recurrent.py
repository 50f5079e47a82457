"""Layers with a memory: LSTMs, the GRU, spiking cells, and the embedding with its stack."""

import numpy as np

from nnwkit.fuzz.ball import Ball, concatenate, sqrt, stack, stored, tanh, where
from nnwkit.fuzz.library import maths
from nnwkit.fuzz.library.contract import Arguments, Exact, Expected, Launch, Output, Trial
from nnwkit.fuzz.library.maths import SIGMOID, activated, affine, pullback, with_bias
from nnwkit.fuzz.library.optimizers import Adam
from nnwkit.fuzz.library.registry import Contracts
from nnwkit.fuzz.sizes import GROUP

CONTRACTS = Contracts()
FORGET, INPUT, OUTPUT, CANDIDATE = range(4)
MOST_UNITS = 503  # the weights grow with its square


def _cell(gates: Ball, memory: Ball) -> tuple[Ball, Ball]:
    """The next memory and output, from gates [variables, 4, units]."""
    forget, admit, emit, candidate = (gates[..., gate, :] for gate in range(4))
    memory = memory * forget + admit * candidate
    return memory, emit * tanh(memory)


@CONTRACTS.add("LSTM_FeedForward", "pipppp")
def lstm(t: Trial) -> Launch:
    units, inputs = t.size("units", 10, MOST_UNITS, 2), t.size("inputs", 13)
    dimensions = t.kernel.dimensions
    variables = t.size("variables", 3) if dimensions == 3 else 1
    w, x = t.uniform(4 * units, units + inputs + 1), t.data(variables, inputs)
    hidden, memory = t.uniform(variables, units), t.uniform(2, variables, units)
    gates = Output(variables, 4, units)

    def expect() -> Expected:
        stride, sign = t.either("gate stride", units, 1), t.either("gate sign", 1, -1)
        rows = np.arange(4)[:, None] * stride + np.arange(units)
        sums = affine(w, concatenate([hidden, x]))[:, rows]
        opened = concatenate(
            [activated(sums[:, :CANDIDATE] * sign, SIGMOID), tanh(sums[:, CANDIDATE:])], 1
        )
        remembered, output = _cell(opened, memory[0])
        return {gates: opened, memory: stack([remembered, memory[0]], 0), hidden: output}

    arguments: Arguments = [x, inputs, w, gates, memory, hidden]
    return Launch(arguments, (units, 4, variables), expect, (1, 4, 1))


@CONTRACTS.add("LSTM_ConcatenatedGradient", "pppp")
def gate_gradient(t: Trial) -> Launch:
    units, variables = t.size("units"), t.size("variables", 3) if t.kernel.dimensions > 1 else 1
    gates, before = t.uniform(variables, 4, units, low=0), t.uniform(variables, units)
    grad, result = t.data(variables, units), Output(*gates.shape)
    memory = stored(np.stack([_cell(gates, before)[0].value, before.value]))
    return Launch(
        [grad, result, memory, gates],
        (units, variables),
        lambda: {result: pullback(lambda gates: _cell(gates, before)[1], gates, grad)},
    )


@CONTRACTS.add("LSTM_HiddenGradient", "pppppppii")
def lstm_gradient(t: Trial) -> Launch:
    units, inputs = t.size("units", 6, MOST_UNITS, 2), t.size("inputs")
    shared = t.kernel.dimensions > 1
    variables = t.size("variables", 3, GROUP) if shared else 1
    grad, w = t.uniform(variables, 4 * units), t.uniform(4 * units, units + inputs + 1)
    hidden, output = t.uniform(variables, units), t.uniform(variables, units)
    x, to_x, to_w = t.uniform(variables, inputs), Output(variables, inputs), Output(*w.shape)

    def expect() -> Expected:
        slope = grad
        # The kernel is not given the gates, so the library takes their slopes at the gradient.
        if t.either("slopes from the gradient", True, False):
            gated, last = grad[:, : CANDIDATE * units], grad[:, CANDIDATE * units :]
            slope = grad * concatenate([1 - gated, 1 - last * last])
        return {
            to_x: (slope @ w)[:, units:-1],
            to_w: slope.swapaxes() @ with_bias(concatenate([hidden, x])),
            hidden: output,
        }

    buffers = [grad, to_x, to_w, hidden, x, w, output]
    group = (1, variables) if shared else None
    return Launch([*buffers, units, inputs], (units, variables), expect, group)


@CONTRACTS.add("LSTM_UpdateWeightsAdam", "ppppfff")
def lstm_adam(t: Trial) -> Launch:
    rows, width = t.size("rows"), t.size("width")
    rule, grad = Adam(t, (rows, width)), maths.gradient(t, rows, width)
    buffers = [rule.weights, grad, *rule.buffers]
    return Launch([*buffers, *rule.rates], (width, rows), lambda: rule.expect(grad, width))


@CONTRACTS.add("Embedding", "pppnpi")
def embedding(t: Trial) -> Launch:
    width, parts, depth = t.size("width", 129, GROUP), t.size("parts", 3), t.size("depth", 3)
    windows = t.widths(parts, 4).value.astype(int)
    x, w = t.data(windows.sum()), t.uniform((windows.sum() + parts) * width)
    history, deviations = t.uniform(depth, parts, width), Output(parts)

    def expect() -> Expected:
        rows, by_output = [], t.either("weights by output", False, True)
        for part, (start, size) in enumerate(zip(windows.cumsum() - windows, windows, strict=True)):
            block = w[(start + part) * width :][: (size + 1) * width]
            block = block.reshape(width, -1) if by_output else block.reshape(-1, width).swapaxes()
            rows.append(affine(block, x[None, start : start + size]))
        centred, variance = maths.standardize(concatenate(rows, 0))
        newest = centred / sqrt(variance)
        return {history: concatenate([newest[None], history[:-1]], 0), deviations: sqrt(variance)}

    arguments: Arguments = [x, history, w, Exact(windows), deviations, depth]
    return Launch(arguments, (width, parts), expect, (width, 1))


@CONTRACTS.launch(
    "CSLSTM_FeedForward",
    "gates[variables, units, 4], inout memory[variables, units], out y[variables, units]",
    "units, variables",
)
def converted_gates(t: Trial, gates: Ball, memory: Ball) -> tuple[Ball, Ball]:
    """Gates pass through tanh once more. Whichever way, the forget gate stays below 1."""
    forget, let_in, let_out = (activated(gates[..., at], SIGMOID) for at in (0, 1, 3))
    if t.either("converted forget gate", True, False):
        forget = 1 - tanh(1 / (forget * forget) - 1)
    memory = memory * forget + tanh(let_in) * tanh(gates[..., 2])
    return memory, let_out * tanh(memory)


@CONTRACTS.launch(
    "GRU", "gates[units, 2, 3, width], state[units, width], out y[units, width]", "units, width"
)
def gated_unit(gates: Ball, state: Ball) -> Ball:
    """Update, reset and candidate come from the input, and then from the state."""
    update, reset = (activated(gates[:, :, at].sum(1), SIGMOID) for at in range(2))
    return (1 - update) * state + update * tanh(gates[:, 0, 2] + reset * gates[:, 1, 2])


@CONTRACTS.launch(
    "FloatToSpike", "inout x[size], levels[size], out y[size]", "size", levels=(0, 0.3, 1, 2)
)
def spike(x: Ball, levels: Ball) -> tuple[Ball, Ball]:
    """A value that reaches its level, on either side, fires and loses that much."""
    spikes = where(abs(x) < levels, 0, np.sign(x.value))
    return x - spikes * levels, spikes
