"""Dense layers: plain, with two inputs, and in ensembles. A weight row ends with its bias."""

import numpy as np

from nnwkit.fuzz.ball import Ball, clip, concatenate, sqrt, stored, where
from nnwkit.fuzz.library import maths
from nnwkit.fuzz.library.contract import Expected, Launch, Output, Trial
from nnwkit.fuzz.library.maths import CLASSIC, activate, affine, deactivate, pullback, with_bias
from nnwkit.fuzz.library.optimizers import Adam, LeastSquares, Momentum, Optimizer
from nnwkit.fuzz.library.registry import Contracts

CONTRACTS = Contracts()


def _shared_rows(t: Trial, rows: int) -> tuple[tuple[int, ...], tuple[int, ...] | None]:
    """The global and local size. Later kernels spread a row's sum over a work-group."""
    if t.kernel.dimensions == 1:
        return (rows,), None
    lanes = t.size("lanes", 129)
    return (rows, lanes), (1, lanes)


@CONTRACTS.add("FeedForward", "pppii", "pppiipi")
def forward(t: Trial) -> Launch:
    inputs, outputs, kind = t.size("inputs", 257), t.size("outputs"), maths.activation(t)
    w, x, y = t.uniform(outputs, inputs + 1), t.data(inputs), Output(outputs)
    items, group = _shared_rows(t, outputs)

    def expect() -> Expected:
        return {y: activate(t, affine(w, x[None]), kind)}

    launch = Launch([w, x, y, inputs, kind], items, expect, group, robust=True, no_nan=True)
    return t.flagged(launch, outputs)


@CONTRACTS.launch(
    "Concat_FeedForward",
    "w[outputs, first + second + 1], a[first], b[second], out y[outputs], first, second, kind",
    "outputs",
    w=Trial.uniform,
    kind=maths.activation,
    robust=True,
    no_nan=True,
)
def joined_forward(t: Trial, w: Ball, a: Ball, b: Ball, kind: int) -> Ball:
    return activate(t, affine(w, concatenate([a, b])[None]), kind)


@CONTRACTS.launch(
    "FeedForwardMultiModels",
    "w[models, outputs, inputs + 1], x[models, 1, inputs], out y[models, outputs], inputs, kind",
    "outputs, models",
    w=Trial.uniform,
    kind=maths.activation,
)
def ensemble_forward(t: Trial, w: Ball, x: Ball, kind: int) -> Ball:
    return activate(t, affine(w, x), kind)


@CONTRACTS.add("CalcOutputGradient", "pppi", "pppif")
def output_gradient(t: Trial) -> Launch:
    size, kind = t.size("outputs", 17), t.pick("activation", CLASSIC)
    y, grad, error = maths.layer_output(t, kind, size), Output(size), t.real("error", 1, 0.3)
    target = stored(y.value + maths.gradient(t, size).value)

    def expect() -> Expected:
        miss = target - y
        if t.arity == 4 or not t.either("squared error", False, True):
            return {grad: deactivate(t, miss, y, kind)}
        if kind == maths.TANH:  # left out on purpose, so that a saturated output still learns
            return {grad: miss * 2}
        return {grad: deactivate(t, miss * 2 * error, y, kind)}

    return Launch([target, y, grad, kind, error], (size,), expect)


def _input_gradient(w: Ball, x: Ball, grad: Ball) -> Ball:
    return pullback(lambda nudged: affine(w, nudged[..., None, :]), x, grad)


@CONTRACTS.add("CalcHiddenGradient", "ppppii")
def hidden_gradient(t: Trial) -> Launch:
    inputs, outputs = t.size("inputs"), t.size("outputs", 257)
    # The first revision's host also launches an item for the bias.
    bias_item = t.kernel.double and not t.kernel.mentions(r"\w\s*\+\s*1\s*\)\s*[+*]")
    width = inputs + 1 if bias_item else inputs
    kind, w = t.pick("activation", CLASSIC), t.uniform(outputs, inputs + 1)
    grad, x, result = maths.gradient(t, outputs), maths.layer_output(t, kind, width), Output(width)
    items, group = _shared_rows(t, width)

    def expect() -> Expected:
        real = deactivate(t, _input_gradient(w, x[:inputs], grad), x[:inputs], kind)
        return {result: concatenate([real, Ball(np.zeros(width - inputs), np.inf)])}

    return Launch([w, grad, x, result, outputs, kind], items, expect, group)


@CONTRACTS.add("Concat_HiddenGradient", "ppppppiiiii")
def joined_gradient(t: Trial) -> Launch:
    first, second, outputs = t.size("first"), t.size("second"), t.size("outputs", 17)
    kinds = t.pick("activation1", CLASSIC), t.pick("activation2", CLASSIC)
    w, grad = t.uniform(outputs, first + second + 1), maths.gradient(t, outputs)
    a, b = maths.layer_output(t, kinds[0], first), maths.layer_output(t, kinds[1], second)
    to_a, to_b = Output(first), Output(second)

    def expect() -> Expected:
        both = _input_gradient(w, concatenate([a, b]), grad)
        return {
            to_a: deactivate(t, both[:first], a, kinds[0]),
            to_b: deactivate(t, both[first:], b, kinds[1]),
        }

    sizes = (outputs, first, second)
    return Launch([w, grad, a, b, to_a, to_b, *sizes, *kinds], (first + second,), expect)


@CONTRACTS.add("CalcHiddenGradientMultiModels", "ppppiii")
def ensemble_gradient(t: Trial) -> Launch:
    inputs, outputs, models = t.size("inputs"), t.size("outputs", 17), t.size("models", 3)
    kind, only = t.pick("activation", CLASSIC), t.pick("model", range(-1, models))
    w, grad = t.uniform(models, outputs, inputs + 1), maths.gradient(t, models, outputs)
    x, result = maths.layer_output(t, kind, models, inputs), Output(models, inputs)

    def expect() -> Expected:
        chosen = (np.arange(models)[:, None] == only) | (only < 0)
        return {result: where(chosen, deactivate(t, _input_gradient(w, x, grad), x, kind), 0)}

    return Launch([w, grad, x, result, outputs, kind, only], (inputs, models), expect)


def _update_items(t: Trial, outputs: int, inputs: int) -> tuple[int, int]:
    """In some revisions an item updates four weights."""
    in_fours = t.kernel.mentions(r"\*\s*4\b|\b4\s*\*|<<\s*2")
    return outputs, -(-(inputs + 1) // 4) if in_fours else inputs + 1


def _update(t: Trial, rule: type[Optimizer], *widths: int) -> Launch:
    outputs, inputs = t.size("outputs"), sum(widths)
    optimizer, grad = rule(t, (outputs, inputs + 1)), maths.gradient(t, outputs, 1)
    parts = [t.uniform(width) for width in widths]

    def expect() -> Expected:
        clipped = maths.clip_gradient(t, grad, "limit before the product")
        direction = grad if rule is Momentum and t.either("by output", True, False) else None
        return optimizer.expect(clipped * with_bias(concatenate(parts)), inputs, direction)

    buffers = [optimizer.weights, grad, *parts, *optimizer.buffers]
    return Launch([*buffers, *widths, *optimizer.rates], _update_items(t, outputs, inputs), expect)


@CONTRACTS.add("UpdateWeightsMomentum", "ppppiff")
def momentum(t: Trial) -> Launch:
    return _update(t, Momentum, t.size("inputs", 17))


@CONTRACTS.add("UpdateWeightsAdam", "pppppifff")
def adam(t: Trial) -> Launch:
    return _update(t, Adam, t.size("inputs", 17))


@CONTRACTS.add("Concat_UpdateWeightsMomentum", "pppppiiff")
def joined_momentum(t: Trial) -> Launch:
    return _update(t, Momentum, t.size("first"), t.size("second"))


@CONTRACTS.add("Concat_UpdateWeightsAdam", "ppppppiifff")
def joined_adam(t: Trial) -> Launch:
    return _update(t, Adam, t.size("first"), t.size("second"))


@CONTRACTS.add("UpdateWeightsLS", "pppppifi")
def least_squares(t: Trial) -> Launch:
    inputs, outputs = t.size("inputs", 17), t.size("outputs")
    rule = LeastSquares(t, (outputs, inputs + 1))
    grad, x = maths.gradient(t, outputs, 1), t.uniform(inputs)
    return Launch(
        [rule.weights, grad, x, *rule.buffers, inputs, *rule.rates],
        _update_items(t, outputs, inputs),
        lambda: rule.fit(grad * with_bias(x), with_bias(x * x)),
    )


@CONTRACTS.launch(
    "SoftUpdate", "inout target[size], source[size], tau", "size", tau=(0.25, 1e-3, 1)
)
def soft_update(target: Ball, source: Ball, tau: float) -> Ball:
    return source * tau + target * (1 - tau)


@CONTRACTS.add("SoftUpdateAdam", "ppppfff")
def soft_update_adam(t: Trial) -> Launch:
    size = t.size("size", 33)
    rule, source = Adam(t, (size,)), t.uniform(size)
    target = rule.weights

    def expect() -> Expected:
        _, (first, second) = rule.step(source - target)
        rate = t.either("rate", rule.rate, 1 - rule.rate)
        limit = t.either("weight limit", t.settings.weight_limit, np.inf)
        moved = clip(target + rate * first / sqrt(second), -limit, limit)
        return {target: moved, rule.buffers[0]: first, rule.buffers[1]: second}

    return Launch([target, source, *rule.buffers, *rule.rates], (size,), expect)
