"""Pooling, and convolutions: plain, multi-head and adaptive."""

from dataclasses import dataclass

import numpy as np

from nnwkit.fuzz.ball import ULP, Array, Ball, stored, where
from nnwkit.fuzz.library import maths
from nnwkit.fuzz.library.contract import Exact, Expected, Launch, Output, Trial
from nnwkit.fuzz.library.maths import CLASSIC, activate, deactivate, pullback, with_bias
from nnwkit.fuzz.library.optimizers import Adam, LeastSquares, Momentum, Optimizer
from nnwkit.fuzz.library.registry import Contracts
from nnwkit.fuzz.sizes import LONG

CONTRACTS = Contracts()


class Windows:
    """Windows that slide over a series and cover all of it. The last may be cut short."""

    def __init__(self, t: Trial, most: int | None = None, narrowest: int = 1) -> None:
        self.count, self.width = t.size("windows", 6, most), max(t.size("window", 10), narrowest)
        self.step = t.pick("step", (self.width, *range(1, self.width + 2)))
        short = t.pick("missing", (0, *range(min(self.step, self.width) if self.count > 1 else 0)))
        self.inputs = (self.count - 1) * self.step + self.width - short
        self.index = np.arange(self.count)[:, None] * self.step + np.arange(self.width)

    def of(self, x: Ball, padding: float = 0) -> Ball:
        """[..., inputs] -> [..., count, width]"""
        return maths.gather(x, self.index, self.index < self.inputs, padding)


@CONTRACTS.add("FeedForwardProof", "ppiii")
def pool(t: Trial) -> Launch:
    windows = Windows(t, LONG)
    x, y = t.data(windows.inputs), Output(windows.count)
    sizes = (windows.inputs, windows.width, windows.step)
    return Launch(
        [x, y, *sizes], (windows.count,), lambda: {y: windows.of(x, -np.inf).max()}, robust=True
    )


@CONTRACTS.add("CalcInputGradientProof", "ppppiii")
def pool_gradient(t: Trial) -> Launch:
    """Every input that equals its window's maximum gets that window's gradient."""
    windows = Windows(t, LONG)
    x, grad, result = t.data(windows.inputs), t.uniform(windows.count), Output(windows.inputs)
    y = stored(windows.of(x, -np.inf).value.max(-1))

    def expect() -> Expected:
        window, tap = np.nonzero(windows.of(x, np.nan).value == y.value[:, None])

        def total(terms: Array) -> Array:
            return np.bincount(windows.index[window, tap], terms[window], windows.inputs)

        rounding = total(np.ones(windows.count)) * ULP * total(np.abs(grad.value))
        return {result: Ball(total(grad.value), rounding)}

    sizes = (windows.count, windows.width, windows.step)
    return Launch([x, grad, y, result, *sizes], (windows.inputs,), expect)


class Convolution:
    """Weights are [variables, filters, window + 1], and results [variables, windows, filters]."""

    def __init__(self, t: Trial, has_variables: bool, heads: int = 1) -> None:
        self.windows = Windows(t, narrowest=heads)
        self.filters = heads * t.size("filters", max(9 // heads, 1))
        self.variables = t.size("variables", 3) if has_variables else 1
        self.heads, self.span = heads, -(-self.windows.width // heads)
        self.weight_shape = (self.variables, self.filters, self.span + 1)
        self.input_shape = (self.variables, self.windows.inputs)
        self.output_shape = (self.variables, self.windows.count, self.filters)
        self.sizes = (self.windows.step, self.windows.width, self.filters)

    def apply(self, w: Ball, x: Ball) -> Ball:
        """Each head has its own part of the window and of the filters."""
        taps = np.arange(self.heads * self.span).reshape(self.heads, self.span)
        rows = maths.gather(self.windows.of(x), taps, taps < self.windows.width).swapaxes(-2, -3)
        y = maths.affine(w.reshape(self.variables, self.heads, -1, self.span + 1), rows)
        return y.swapaxes(-2, -3).reshape(*x.shape[:-1], *self.output_shape[1:])


def _forward(t: Trial, conv: Convolution, items: tuple[int, ...]) -> Launch:
    w, x, y = t.uniform(*conv.weight_shape), t.data(*conv.input_shape), Output(*conv.output_shape)
    kind = maths.activation(t)
    return Launch(
        [w, x, y, conv.windows.inputs, *conv.sizes, kind],
        items,
        lambda: {y: activate(t, conv.apply(w, x), kind)},
        robust=True,
        no_nan=True,
    )


@CONTRACTS.add("FeedForwardConv", "pppiiiii")
def forward(t: Trial) -> Launch:
    dimensions = t.kernel.dimensions
    conv = Convolution(t, dimensions > 1)
    inner = [(), (conv.variables,), (conv.filters, conv.variables)][dimensions - 1]
    return _forward(t, conv, (conv.windows.count, *inner))


def _multi_head(t: Trial) -> Convolution:
    return Convolution(t, True, t.size("heads", 3, 67, 2))


@CONTRACTS.add("FeedForwardMHConv", "pppiiiii")
def multi_head_forward(t: Trial) -> Launch:
    conv = _multi_head(t)
    return _forward(t, conv, (conv.windows.count, conv.heads, conv.variables))


def _input_gradient(t: Trial, conv: Convolution) -> Launch:
    kind, w = t.pick("activation", CLASSIC), t.uniform(*conv.weight_shape)
    grad, result = maths.gradient(t, *conv.output_shape), Output(*conv.input_shape)
    x, outputs = maths.layer_output(t, kind, *conv.input_shape), grad.value[0].size
    return Launch(
        [w, grad, x, result, outputs, *conv.sizes, kind, 0, conv.heads],
        (conv.windows.inputs, conv.variables)[: t.kernel.dimensions],
        lambda: {result: deactivate(t, pullback(lambda x: conv.apply(w, x), x, grad), x, kind)},
    )


@CONTRACTS.add("CalcHiddenGradientConv", "ppppiiiii", "ppppiiiiii")
def hidden_gradient(t: Trial) -> Launch:
    return _input_gradient(t, Convolution(t, t.kernel.dimensions > 1))


@CONTRACTS.add("CalcHiddenGradientMHConv", "ppppiiiiiii")
def multi_head_gradient(t: Trial) -> Launch:
    return _input_gradient(t, _multi_head(t))


def _update(t: Trial, rule: type[Optimizer]) -> Launch:
    conv = Convolution(t, t.settings.filters_per_variable)
    optimizer, windows = rule(t, conv.weight_shape), conv.windows
    grad, x = maths.gradient(t, *conv.output_shape), t.uniform(*conv.input_shape)
    buffers = [optimizer.weights, grad, x, *optimizer.buffers]
    return Launch(
        [*buffers, windows.inputs, *optimizer.rates, windows.width, conv.filters, windows.step],
        (optimizer.weights.value.size,),
        lambda: optimizer.expect(grad.swapaxes() @ with_bias(windows.of(x))),
    )


@CONTRACTS.add("UpdateWeightsConvMomentum", "ppppiffiii")
def momentum(t: Trial) -> Launch:
    return _update(t, Momentum)


@CONTRACTS.add("UpdateWeightsConvAdam", "pppppifffiii")
def adam(t: Trial) -> Launch:
    return _update(t, Adam)


@CONTRACTS.add("UpdateWeightsConvLS", "pppppifiiii")
def least_squares(t: Trial) -> Launch:
    conv = Convolution(t, False)
    rule, windows = LeastSquares(t, conv.weight_shape), conv.windows
    grad, x = maths.gradient(t, *conv.output_shape), t.uniform(*conv.input_shape)

    def expect() -> Expected:
        rows = with_bias(windows.of(x))
        return rule.fit(grad.swapaxes() @ rows, (rows * rows).sum(-2, keepdims=True))

    buffers = [rule.weights, grad, x, *rule.buffers]
    sizes = (windows.width, conv.filters, windows.step)
    return Launch([*buffers, windows.inputs, *rule.rates, *sizes], (windows.width + 1,), expect)


@dataclass
class Adaptive:
    """Each series is cut into tokens whose width follows from its main frequency."""

    t: Trial

    def __post_init__(self) -> None:
        t = self.t
        self.length, self.tokens = t.size("length", 33), t.size("tokens")
        self.filters, self.variables = t.size("filters", 3), t.size("variables", 3)
        window, highest = t.size("window", 17, 257), self.length
        if t.choices.offers("slow series") and t.pick("slow series", (True, True, True, False)):
            # Or a token would seldom fill a wide window.
            self.length, highest = self.length + window, 2
        self.window = min(window, self.length)
        frequencies = t.choices.random.integers(1, highest + 1, self.variables)
        self.frequencies = Exact(frequencies)
        stride = (self.length + self.tokens + 1) // (self.tokens + 2)
        periods = -(-self.length // frequencies)
        widths = np.minimum(periods * -(-stride // periods), self.window)[:, None, None]
        last = np.arange(self.tokens)[:, None] == self.tokens - 1
        starts = np.where(last, self.length - widths, np.arange(self.tokens)[:, None] * stride)
        self.index = starts + np.arange(self.window)
        self.used = np.arange(self.window) < widths
        self.weight_shape = (self.variables, self.filters, self.window + 1)
        self.output_shape = (self.variables, self.tokens, self.filters)

    def tokens_of(self, x: Ball) -> Ball:
        """[..., variables * length] -> [..., variables, tokens, window]"""
        series = np.arange(self.variables)[:, None, None] * self.length
        return maths.gather(x, series + self.index, self.used & (self.index < self.length))


@CONTRACTS.add("FeedForwardAdaptConv", "ppppiii")
def adaptive_forward(t: Trial) -> Launch:
    conv, kind = Adaptive(t), maths.activation(t)
    w, x = t.uniform(*conv.weight_shape), t.data(conv.variables * conv.length)
    y = Output(*conv.output_shape)
    return Launch(
        [w, x, y, conv.frequencies, x.value.size, conv.window, kind],
        (conv.tokens, conv.filters, conv.variables),
        lambda: {y: activate(t, maths.affine(w, conv.tokens_of(x)), kind)},
    )


@CONTRACTS.add("CalcHiddenGradientAdaptConv", "pppppiiii")
def adaptive_gradient(t: Trial) -> Launch:
    conv, kind = Adaptive(t), t.pick("activation", CLASSIC)
    w, grad = t.uniform(*conv.weight_shape), maths.gradient(t, *conv.output_shape)
    x = maths.layer_output(t, kind, conv.variables * conv.length)
    result = Output(*x.shape)

    def expect() -> Expected:
        slope = pullback(lambda x: maths.affine(w, conv.tokens_of(x)), x, grad)
        return {result: deactivate(t, slope, x, kind)}

    sizes = (grad.value.size, conv.window, conv.filters)
    buffers = [w, x, result, grad, conv.frequencies]
    return Launch([*buffers, *sizes, kind], (conv.length, conv.variables), expect)


@CONTRACTS.add("UpdateWeightsAdaptConvAdam", "ppppppiifff")
def adaptive_adam(t: Trial) -> Launch:
    conv = Adaptive(t)
    rule, grad = Adam(t, conv.weight_shape), maths.gradient(t, *conv.output_shape)
    x = t.uniform(conv.variables * conv.length)

    def expect() -> Expected:
        """Weights beyond a series' width keep their values and their moments."""
        updated = rule.expect(grad.swapaxes() @ with_bias(conv.tokens_of(x)))
        return {old: where(with_bias(Ball(conv.used)), new, old) for old, new in updated.items()}

    buffers = [rule.weights, grad, x, *rule.buffers, conv.frequencies]
    items = (conv.window + 1, conv.filters, conv.variables)
    return Launch([*buffers, x.value.size, grad.value.size, *rule.rates], items, expect)
