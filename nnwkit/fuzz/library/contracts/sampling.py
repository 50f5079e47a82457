"""Distributions: FQF's quantiles, the soft actor-critic, and the VAE."""

import numpy as np

from nnwkit.fuzz.ball import Array, Ball, clip, exp, log, stack, stored, wave, where
from nnwkit.fuzz.library import maths
from nnwkit.fuzz.library.contract import Expected, Launch, Output, Trial
from nnwkit.fuzz.library.maths import CLASSIC, activate, activated, deactivate, pullback
from nnwkit.fuzz.library.registry import Contracts

CONTRACTS = Contracts()


def _grid(t: Trial) -> tuple[int, int]:
    return t.size("actions", 4), t.size("quantiles", 33)


def cumulative(p: Ball, own_share: float) -> Ball:
    """The sum of the fractions before each one, and a share of its own."""
    count = p.shape[-1]
    return p @ Ball(np.tri(count, k=-1).T + own_share * np.eye(count))


def _cosines(p: Ball) -> Ball:
    """cos(π i τ), where τ is the middle of bin i."""
    return wave(np.cos, cumulative(p, 0.5) * (np.pi * np.arange(p.shape[-1])))


GRID, ACROSS = "[actions, quantiles]", "quantiles, actions"
CONTRACTS.launch("FQF_Cosine", f"p{GRID}, out y{GRID}", ACROSS, p=Trial.fractions)(_cosines)


@CONTRACTS.launch(
    "FQF_CosineGradient",
    f"p{GRID}, grad{GRID}, inout to_p{GRID}",
    ACROSS,
    p=Trial.fractions,
    to_p=Trial.uniform,
)
def cosine_gradient(p: Ball, grad: Ball, to_p: Ball) -> Ball:
    """It adds to the gradient that the fractions already have."""
    return to_p + pullback(_cosines, p, grad)


@CONTRACTS.launch(
    "FQF_Output",
    f"q{GRID}, p{GRID}, out y[actions], quantiles",
    "actions",
    p=Trial.fractions,
    robust=True,
)
def expectation(q: Ball, p: Ball) -> Ball:
    return (q * p).sum()


def product_gradient(a: Ball, b: Ball, grad: Ball) -> tuple[Ball, Ball]:
    return grad * b, grad * a


for name, shape in (("FQF_OutputGradient", "[actions, 1]"), ("FQF_QuantileGradient", GRID)):
    buffers = f"a{GRID}, b{GRID}, grad{shape}, out to_a{GRID}, out to_b{GRID}"
    CONTRACTS.launch(name, buffers, ACROSS, a=Trial.uniform, b=Trial.uniform)(product_gradient)


def _drawn(p: Ball, draws: Ball) -> tuple[tuple[Array, Array], Array]:
    """Where each row's cumulative probability reaches its draw, and a bound if rounding decides."""
    passed = (cumulative(p, 1) < draws[:, None])[:, :-1]
    at = np.arange(p.shape[0]), passed.value.sum(-1).astype(int)
    return at, np.where(passed.error.any(-1), np.inf, 0)


@CONTRACTS.launch(
    "FQF_Sample",
    f"q{GRID}, p{GRID}, draws[actions], out y[actions]",
    ACROSS,
    "quantiles, 1",
    p=Trial.fractions,
    draws="np.clip(uniform(-0.1, 1.1), 0, 1)",
)
def sample_quantile(q: Ball, p: Ball, draws: Ball) -> Ball:
    at, doubt = _drawn(p, draws * p.sum())
    return q[at].widened(doubt)


@CONTRACTS.add("SAC_AlphaLogProbs", "ppppppii")
def sample_action(t: Trial) -> Launch:
    (actions, count), kind = _grid(t), maths.activation(t)
    q, p, alphas = t.data(actions, count), t.fractions(actions, count), t.uniform(actions)
    draws = t.uniform(actions, low=0, high=t.pick("largest_draw", (1, 1, 1.1, 0)))
    y, log_probs = Output(actions), Output(actions)

    def expect() -> Expected:
        at, doubt = _drawn(p, draws)
        return {
            y: activate(t, q[at], kind).widened(doubt),
            log_probs: (-alphas * log(p[at])).widened(doubt),
        }

    return Launch([y, q, p, alphas, log_probs, draws, count, kind], (actions,), expect)


@CONTRACTS.add("SAC_AlphaGradients", "ppppi")
def alpha_gradient(t: Trial) -> Launch:
    actions, kind = t.size("actions", 17), t.pick("activation", CLASSIC)
    alphas, grad = maths.layer_output(t, kind, actions), maths.gradient(t, actions)
    log_probs, result = t.uniform(actions), Output(actions)
    return Launch(
        [alphas, grad, log_probs, result, kind],
        (actions,),
        lambda: {result: deactivate(t, -grad * log_probs, alphas, kind)},
    )


class Bracket:
    """An action, and the activated quantiles just below and above it."""

    def __init__(self, t: Trial) -> None:
        (self.actions, self.count), self.kind = _grid(t), t.pick("activation", CLASSIC)
        # Quantiles and action come from one even grid, so that rounding cannot reorder them.
        spare = not t.flag("action_is_a_quantile") or self.kind != maths.NONE
        grid = np.linspace(-2, 2, self.count + 1 if spare else self.count)
        shuffled = t.choices.random.permuted(np.tile(grid, (self.actions, 1)), axis=1)
        self.raw, self.p = stored(shuffled[:, : self.count]), t.fractions(self.actions, self.count)
        self.q = activated(self.raw, self.kind)
        self.action = stored(activated(stored(shuffled[:, -1:]), self.kind).value)
        under: Array = self.q.value <= self.action.value
        self.below = self._largest(np.where(under, self.q.value, -np.inf))
        self.above = self._largest(np.where(under, -np.inf, -self.q.value))

    @staticmethod
    def _largest(x: Array) -> Array:
        return np.asarray(np.isfinite(x) & (x == x.max(-1, keepdims=True)))


@CONTRACTS.add("SAC_OutputGradient", "ppppppii")
def action_gradient(t: Trial) -> Launch:
    near = Bracket(t)
    grad, to_q, to_p = t.data(near.actions, 1), Output(*near.p.shape), Output(*near.p.shape)
    passed = where(Ball(near.below | near.above), grad, 0)
    return Launch(
        [near.raw, near.p, grad, to_q, to_p, near.action, near.count, near.kind],
        (near.actions,),
        lambda: {to_q: passed * near.p, to_p: passed * near.q},
    )


@CONTRACTS.add("SAC_CalcLogProbs", "pppppii")
def action_log_probs(t: Trial) -> Launch:
    """The probability is interpolated between the neighbours, or is that of the only one."""
    near = Bracket(t)
    alphas, log_probs = t.uniform(near.actions), Output(near.actions)

    def expect() -> Expected:
        sides = (near.below, near.above)
        q_low, q_high, p_low, p_high = (
            where(s, x, 0).sum() for x in (near.q, near.p) for s in sides
        )
        share = (near.action[:, 0] - q_low) / (q_high - q_low)
        inside = Ball(near.below.any(-1) & near.above.any(-1))
        p = where(inside, (1 - share) * p_low + share * p_high, p_low + p_high)
        return {log_probs: -alphas * log(clip(p, 1e-3, 1))}

    buffers = [near.action, near.raw, near.p, alphas, log_probs]
    return Launch([*buffers, near.count, near.kind], (near.actions,), expect)


def _sample(x: Ball, noise: Ball) -> Ball:
    """`x` holds the means, then the logarithms of the variances."""
    return x[..., 0, :] + exp(x[..., 1, :] * 0.5) * noise


@CONTRACTS.add("VAE_FeedForward", "ppp", "ppppi")
def sample(t: Trial) -> Launch:
    """A later form makes several samples if it is launched in two dimensions."""
    items = [t.size("size", 17)]
    if t.kernel.dimensions > 1 and t.flag("several"):
        items.append(t.size("samples", 4, 67))
    x, noise, y = t.data(2, items[0]), t.uniform(*items[::-1]), Output(*items[::-1])
    return t.flagged(Launch([x, noise, y], tuple(items), lambda: {y: _sample(x, noise)}))


@CONTRACTS.add("VAE_CalcHiddenGradient", "ppppf")
def sample_gradient(t: Trial) -> Launch:
    """It also descends on each element's divergence, or before 2026 on half its square."""
    size, weight = t.size("size", 17), t.real("kld_mult", 0, 0.01, 0.5)
    x, noise, grad = t.uniform(2, size), t.uniform(size), maths.gradient(t, size)
    result = Output(2, size)

    def outcomes(x: Ball, squared: bool) -> Ball:
        mean, log_variance = x[..., 0, :], x[..., 1, :]
        divergence = (exp(log_variance) + mean * mean - 1 - log_variance) * 0.5
        loss = divergence * divergence * 0.5 if squared else divergence
        return stack([_sample(x, noise), -loss], -2)

    def expect() -> Expected:
        grads = stack([maths.clip_gradient(t, grad), Ball(np.full(size, weight))], 0)
        squared = t.either("squared divergence", True, False)
        return {result: pullback(lambda x: outcomes(x, squared), x, grads)}

    return Launch([x, result, noise, grad, weight], (size,), expect)
