"""Formulas that several contracts share. Forward formulas allow extra leading axes."""

import math
from collections.abc import Callable

import numpy as np

from nnwkit.format.header import Activation
from nnwkit.fuzz import ball
from nnwkit.fuzz.ball import ULP, Array, Ball, clip, concatenate, sqrt, stored, where
from nnwkit.fuzz.library.contract import Trial, finite
from nnwkit.layers.primitives.buffers import ceil_div

NONE, TANH, SIGMOID, LEAKY, SOFTPLUS, GELU, MINUS_SOFTPLUS, ELU = sorted(map(int, Activation))
CLASSIC = (NONE, TANH, SIGMOID, LEAKY)  # those that every revision has
JACOBIAN, FEWEST_SLOPES = 50_000, 4  # its elements, and its rows however long they are
POW_ULPS = 16  # what OpenCL allows pow, even for a square
SATURATED = 3e-9  # what clamping an exponent to ±20 can change


def activation(trial: Trial) -> int:
    return trial.pick("activation", (NONE, *CLASSIC, SOFTPLUS, GELU, MINUS_SOFTPLUS, ELU))


def activate(t: Trial, x: Ball, kind: int) -> Ball:
    if kind not in CLASSIC and t.either("activation unknown", False, True):
        return x
    if kind == SOFTPLUS and t.either("softplus saturates", False, True):
        return where(x < 20, activated(x, kind), 1)
    return activated(x, kind)


def activated(x: Ball, kind: int) -> Ball:
    if kind == TANH:
        return ball.tanh(x)
    if kind == SIGMOID:
        return ball.sigmoid(x).widened(SATURATED)
    if kind == LEAKY:
        return ball.maximum(x, x * 0.01)
    if kind in (SOFTPLUS, MINUS_SOFTPLUS):
        softplus = ball.elementary(lambda v: np.logaddexp(0, v))(x).widened(2 * ULP)
        return softplus if kind == SOFTPLUS else -softplus
    if kind == GELU:
        return x * activated(x * 1.702, SIGMOID)
    if kind == ELU:
        return where(x < 0, ball.exp(x) - 1, x)
    return x


def layer_output(trial: Trial, kind: int, *shape: int) -> Ball:
    """What a layer with this activation may have given, short of saturation."""
    return stored(activated(trial.uniform(*shape, low=-2, high=2), kind).value)


def gradient(trial: Trial, *shape: int) -> Ball:
    """Gradients, mostly small enough to pass under the file's clip."""
    inside = min(0.1, trial.settings.gradient_limit / 8)
    return trial.data(*shape, scale=inside if trial.pick("clipped", (0, 0, 1)) == 0 else 1)


def clip_gradient(trial: Trial, x: Ball, name: str = "gradient limit") -> Ball:
    limit = trial.either(name, trial.settings.gradient_limit, np.inf)
    return clip(x, -limit, limit)


def deactivate(trial: Trial, grad: Ball, output: Ball, kind: int) -> Ball:
    """The gradient before a `CLASSIC` activation, from the one after it."""
    if kind in (TANH, SIGMOID):
        # The library aims no further than the activation can reach.
        margin = trial.either("target margin", 0.0, 0.01, -np.inf)
        lowest = -1 if kind == TANH else 0
        target = clip(grad + output, lowest + margin, 1 - margin).widened(ULP)
        slope = 1 - output * output if kind == TANH else output * (1 - output)
        grad = (target - output) * slope
    elif kind == LEAKY:
        grad = where(output < 0, grad * 0.01, grad)
    return clip_gradient(trial, grad)


def pullback(forward: Callable[[Ball], Ball], x: Ball, grad: Ball) -> Ball:
    """The gradient at `x` by finite differences, for values and slopes of ordinary size.

    Of a large one, only both ends and a sample are known. The rest may be any moderate number.
    """
    size = x.value.size
    count = min(size, max(JACOBIAN // max(size, grad.value.size), FEWEST_SLOPES))
    shuffled = np.random.default_rng(size).permutation(size)
    known = list(dict.fromkeys([0, size - 1, *shuffled[:count].tolist()]))[:count]
    directions = np.equal.outer(known, np.arange(size)).reshape(count, *x.shape)
    jacobian = ball.slopes(lambda nudged: forward(Ball(nudged)).value, x.value, directions)
    doubt = 16 * ULP * (1 + np.abs(jacobian).max())  # float32 may get a slope by cancellation
    sample, result = Ball(jacobian, doubt) @ grad.reshape(-1, 1), Ball(np.zeros(size), 1e20)
    result.value[known], result.error[known] = sample.value[:, 0], sample.error[:, 0]
    return result.reshape(*x.shape)


def blocks(size: int, span: int) -> Array:
    """The indexes below `size`, in rows of `span`. The last row may run past them."""
    return np.arange(ceil_div(size, span) * span).reshape(-1, span)


def gather(x: Ball, index: Array, present: Array, padding: float = 0) -> Ball:
    return where(present, x[..., np.where(present, index, 0)], padding)


def with_bias(x: Ball) -> Ball:
    return concatenate([x, Ball(np.ones((*x.shape[:-1], 1)))])


def affine(weights: Ball, x: Ball) -> Ball:
    """Rows of `x` through `weights` [outputs, inputs + 1], whose last column is the bias."""
    return with_bias(x) @ weights.swapaxes()


def softmax(x: Ball, keep: Ball | float = 1.0, shifted: bool = False) -> Ball:
    """Over the elements to `keep`. Unless `shifted`, it is undefined where exp overflows."""
    if shifted:
        x = x - Ball(where(keep, x, -1e30).value.max(-1, keepdims=True))
    weights = where(keep, finite(ball.exp(x)).widened(ball.TINY), 0)
    total = weights.sum(keepdims=True)
    return weights / total.widened(2 * ULP if shifted else 1e-37)  # against division by zero


def scaled_logits(q: Ball, k: Ball) -> Ball:
    return q @ k.swapaxes() / math.sqrt(q.shape[-1])


def by_head(x: Ball) -> Ball:
    """[units, heads, n] <-> [heads, units, n]"""
    return x.swapaxes(-2, -3)


def standardize(x: Ball) -> tuple[Ball, Ball]:
    """Each row less its mean, and its population variance."""
    centred = x - x.mean()
    return centred, (centred * centred).mean()


def weighted_deviation(mean: Ball, mean_square: Ball) -> Ball:
    """It is 1 where there is no variance."""
    variance = mean_square - mean * mean
    return where(variance > 0, sqrt(variance), 1)
