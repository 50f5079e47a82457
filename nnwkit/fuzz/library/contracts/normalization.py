"""Softmax, normalisation of rows, batch norm and its inverse."""

import numpy as np

from nnwkit.fuzz.ball import Ball, between, concatenate, maximum, sqrt, stack, stored, where
from nnwkit.fuzz.library import maths
from nnwkit.fuzz.library.contract import Arguments, Expected, Launch, Output, Trial
from nnwkit.fuzz.library.maths import CLASSIC, activate, deactivate, pullback, softmax, standardize
from nnwkit.fuzz.library.optimizers import Adam, Momentum, Optimizer
from nnwkit.fuzz.library.registry import Contracts
from nnwkit.fuzz.sizes import GROUP

CONTRACTS = Contracts()
MEAN, VARIANCE, NORMALIZED, GAMMA, BETA = range(5)  # a batch norm's first options for each input


@CONTRACTS.add("SoftMax_FeedForward", "pp", "ppi")
def softmax_forward(t: Trial) -> Launch:
    width, heads = t.size("width", 257, GROUP), t.size("heads", 3)
    x, y = t.data(heads, width), Output(heads, width)

    def expect() -> Expected:
        if t.arity == 2:
            return {y: softmax(where(x < -120, Ball(0, np.inf), x), shifted=True)}
        form = t.either("form", "shifted", "plain", "scaled")
        scaled = x / abs(x).max(keepdims=True) if form == "scaled" else x
        return {y: softmax(scaled, shifted=form == "shifted")}

    arguments: Arguments = [x, y, width]
    return Launch(arguments, (width, heads), expect, (width, 1), no_nan=t.arity == 2)


@CONTRACTS.add("SoftMax_HiddenGradient", "ppp")
def softmax_gradient(t: Trial) -> Launch:
    width, heads = t.size("width", 67, GROUP), t.size("heads", 3)
    x, grad, result = t.uniform(heads, width), t.data(heads, width), Output(heads, width)
    return Launch(
        [stored(softmax(x).value), grad, result],
        (width, heads),
        lambda: {result: pullback(softmax, x, grad)},
        (width, 1) if t.kernel.mentions("get_local|Local") else None,
    )


@CONTRACTS.add("SoftMax_OutputGradient", "ppp")
def cross_entropy_gradient(t: Trial) -> Launch:
    size = t.size("size", 33)
    underflowed = t.flag("zeros") & (t.choices.random.random(size) < 0.5)
    y, target, result = where(underflowed, 0, t.fractions(size)), t.data(size), Output(size)
    return Launch([y, target, result], (size,), lambda: {result: target / y}, no_nan=not t.extreme)


@CONTRACTS.add("Normalize", "pi")
def normalize(t: Trial) -> Launch:
    rows, width = t.size("rows"), t.size("width", 129)
    x = t.data(rows, width)

    def expect() -> Expected:
        centred, variance = standardize(x)
        match t.either("divisor", "deviation", "large deviation", "large variance"):
            case "deviation":
                return {x: centred / (sqrt(variance) + between(0, 1e-8))}
            case "large deviation":
                return {x: centred / sqrt(maximum(variance, 1))}
        return {x: centred / maximum(variance * (width / max(width - 1, 1)), 1)}

    return Launch([x, width], (rows,), expect, no_nan=not t.extreme)


@CONTRACTS.launch("NormalizeWeights", "inout w[rows, width], width", "rows")
def normalize_weights(t: Trial, w: Ball, width: int) -> Ball:
    """A row whose size exceeds 1 shrinks to 1."""
    squares = (w * w).sum(keepdims=True) / t.either("size is a mean", width, 1)
    return w / sqrt(maximum(squares, 1))


@CONTRACTS.launch(
    "ComplexNormalize",
    "z[rows, width, 2], out y[rows, width, 2], out means[rows, 2], out deviations[rows], width",
    "rows",
)
def complex_normalize(z: Ball) -> tuple[Ball, ...]:
    centred, variance = standardize(z.swapaxes())
    deviation = sqrt(variance.sum(-2, keepdims=True))
    return (centred / deviation).swapaxes(), z.swapaxes().mean(), deviation


def _segments(x: Ball, span: int) -> tuple[Ball, Ball]:
    """[variables, length] -> [variables, segments, span], padded, and which elements are real."""
    taps = maths.blocks(x.shape[1], span)
    return maths.gather(x, taps, taps < x.shape[1]), Ball(taps < x.shape[1])


@CONTRACTS.launch(
    "PeriodNorm",
    "x[variables, length], out moments[variables, ceil_div(length, span), 2], "
    "out y[variables, length], length",
    "ceil_div(length, span), span, variables",
    "1, span, 1",
)
def period_norm(t: Trial, x: Ball, span: int) -> tuple[Ball, Ball]:
    rows, counted = _segments(x, span)
    if t.either("padding counts", True, False):
        counted = Ball(np.ones(span))
    mean = rows.sum(keepdims=True) / counted.sum(keepdims=True)
    centred = where(counted, rows - mean, 0)
    deviation = sqrt((centred * centred).sum(keepdims=True) / counted.sum(keepdims=True))
    y = (centred / deviation).reshape(x.shape[0], -1)
    return concatenate([mean, deviation]), y[:, : x.shape[1]]


@CONTRACTS.launch(
    "AttentNorm",
    "x[variables, length], weights[variables, 1, span], "
    "out means[variables, ceil_div(length, span)], "
    "out deviations[variables, ceil_div(length, span)], out y[variables, length], length, span",
    "ceil_div(length, span), lanes, variables",
    "1, lanes, 1",
    x=Trial.uniform,
    weights=Trial.fractions,
)
def weighted_norm(x: Ball, weights: Ball, span: int) -> tuple[Ball, ...]:
    rows, _ = _segments(x, span)
    mean = (weights * rows).sum(keepdims=True)
    deviation = maths.weighted_deviation(mean, (weights * rows * rows).sum(keepdims=True))
    return mean, deviation, ((rows - mean) / deviation).reshape(x.shape[0], -1)[:, : x.shape[1]]


class BatchOptions:
    """A batch norm's table: for each input, five options and then the optimizer's state."""

    def __init__(self, t: Trial, fresh: bool = False) -> None:
        self.size, self.adam = t.size("inputs"), t.pick("optimization", (0, 1))
        table = t.uniform(self.size, 9 if self.adam else 7).value.copy()
        table[:, [VARIANCE, GAMMA]] = np.abs(table[:, [VARIANCE, GAMMA]]) * 2 + 0.1
        self.table = stored(np.zeros_like(table) if fresh else table)

    def __getitem__(self, option: int) -> Ball:
        return self.table[:, option]

    def replaced(self, columns: dict[int, Ball]) -> Ball:
        return stack([columns.get(at, self[at]) for at in range(self.table.shape[1])])

    def statistics(self, x: Ball, batch: int, divisor: int) -> tuple[Ball, Ball]:
        """The running mean and variance once `x` is counted."""
        mean = (self[MEAN] * (batch - 1) + x) / batch
        return mean, (self[VARIANCE] * (batch - 1) + (x - mean) * (x - mean)) / divisor


def _batch_norm(t: Trial, noisy: bool) -> Launch:
    fresh = t.pick("fresh", (False, False, True))
    options, batch = BatchOptions(t, fresh), t.pick("batch", (2, 3, 10, 100, 10000, 1))
    x, y, kind = t.data(options.size), t.uniform(options.size), maths.activation(t)
    noise, alpha = t.uniform(options.size), t.real("alpha", 0.5, 0.99) if noisy else 1.0
    training = noisy or t.arity == 6 or t.pick("training", (1, 1, 0))

    def expect() -> Expected:
        gamma = where(options[GAMMA], options[GAMMA], 1)
        if not training:
            normalized = (x - options[MEAN]) / sqrt(where(options[VARIANCE], options[VARIANCE], 1))
            return {y: activate(t, gamma * normalized + options[BETA], kind)}
        if batch == 1:  # the layer passes its input on without this kernel's help
            return {}
        divisor = t.either("first", batch, 1) if fresh else batch
        mean, variance = options.statistics(x, batch, divisor)
        centred = x - mean
        normalized = centred / sqrt(variance + t.either("epsilon", 0.0, 1e-8))
        variance = where(variance, variance, t.either("no variance", 0, 1))
        table = {MEAN: mean, VARIANCE: variance, NORMALIZED: normalized, GAMMA: gamma}
        if noisy:
            jitter = where(centred < 0, -abs(noise), abs(noise))
            normalized = sqrt(alpha) * normalized + sqrt(1 - alpha) * jitter
        result = activate(t, gamma * normalized + options[BETA], kind)
        return {y: result, options.table: options.replaced(table)}

    buffers = [x, options.table, noise, y] if noisy else [x, options.table, y]
    scalars = [batch, options.adam, kind, alpha if noisy else training]
    return Launch([*buffers, *scalars], (options.size,), expect, no_nan=not t.extreme)


@CONTRACTS.add("BatchFeedForward", "pppiii", "pppiiii")
def batch_norm(t: Trial) -> Launch:
    return _batch_norm(t, noisy=False)


@CONTRACTS.add("BatchFeedForwardAddNoise", "ppppiiif")
def noisy_batch_norm(t: Trial) -> Launch:
    return _batch_norm(t, noisy=True)


@CONTRACTS.add("CalcHiddenGradientBatch", "ppppiii")
def batch_norm_gradient(t: Trial) -> Launch:
    options, batch = BatchOptions(t), t.pick("batch", (2, 3, 10, 100))
    kind, grad = t.pick("activation", CLASSIC), maths.gradient(t, options.size)
    x, result = maths.layer_output(t, kind, options.size), Output(options.size)

    def forward(x: Ball) -> dict[int, Ball]:
        mean, variance = options.statistics(x, batch, batch)
        return {MEAN: mean, VARIANCE: variance, NORMALIZED: (x - mean) / sqrt(variance)}

    def expect() -> Expected:
        slope = pullback(lambda x: forward(x)[NORMALIZED] * options[GAMMA], x, grad)
        return {result: deactivate(t, slope, x, kind)}

    table = stored(options.replaced(forward(x)).value)
    return Launch([table, grad, x, result, kind, batch, options.adam], (options.size,), expect)


def _update_options(t: Trial, rule: type[Optimizer]) -> Launch:
    size = t.size("inputs")
    optimizer, head, grad = rule(t, (size, 2)), t.uniform(size, 3), maths.gradient(t, size, 1)
    table = concatenate([head, optimizer.weights, *optimizer.buffers])

    def expect() -> Expected:
        clipped = maths.clip_gradient(t, grad)
        change, state = optimizer.step(clipped * maths.with_bias(head[:, NORMALIZED:]))
        # Revisions decay gamma and beta in many ways, all within this much.
        decay = t.settings.l1 + t.settings.l2 * np.abs(optimizer.weights.value)
        moved = [optimizer.weights + change, *state]
        moved = [x.widened(decay) for x in moved[:2]] + moved[2:]
        if t.either("clamped or only downhill", False, True):
            free = ((change * grad).value > 0) & (np.abs(moved[0].value) < t.settings.weight_limit)
            moved = [x.widened(np.where(free, 0, np.inf)) for x in moved]
        return {table: concatenate([head, *moved])}

    return Launch([table, grad, *optimizer.rates], (size,), expect)


@CONTRACTS.add("UpdateBatchOptionsMomentum", "ppff")
def batch_norm_momentum(t: Trial) -> Launch:
    return _update_options(t, Momentum)


@CONTRACTS.add("UpdateBatchOptionsAdam", "ppfff")
def batch_norm_adam(t: Trial) -> Launch:
    return _update_options(t, Adam)


def _restore(options: BatchOptions, x: Ball) -> Ball:
    """Undo a batch norm for each row of `x`."""
    spread = sqrt(options[VARIANCE]) / maximum(options[GAMMA], 0.001)
    return (x - options[BETA]) * spread + options[MEAN]


@CONTRACTS.add("RevInFeedForward", "pppii")
def restore(t: Trial) -> Launch:
    options, rows = BatchOptions(t), t.size("rows", 3)
    x, y = t.data(rows, options.size), Output(rows, options.size)
    return Launch(
        [x, options.table, y, options.table.value.size, options.adam],
        (x.value.size,),
        lambda: {y: _restore(options, x)},
        no_nan=True,
    )


@CONTRACTS.add("RevInHiddenGraddient", "ppppiii")
def restore_gradient(t: Trial) -> Launch:
    options, rows, kind = BatchOptions(t), t.size("rows", 3), t.pick("activation", CLASSIC)
    x, result = maths.layer_output(t, kind, rows, options.size), Output(rows, options.size)
    grad = maths.gradient(t, *x.shape)
    return Launch(
        [x, result, options.table, grad, options.table.value.size, options.adam, kind],
        (x.value.size,),
        lambda: {result: deactivate(t, pullback(lambda x: _restore(options, x), x, grad), x, kind)},
    )
