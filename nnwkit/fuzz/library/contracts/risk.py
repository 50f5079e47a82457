"""Spectral measures of risk, which weigh a distribution's quantiles by their rank."""

import numpy as np

from nnwkit.fuzz.ball import FUNCTION_ULPS, ULP, Array, Ball, concatenate, maximum, monotone, stack
from nnwkit.fuzz.library.contract import Trial
from nnwkit.fuzz.library.contracts.sampling import ACROSS, GRID, cumulative
from nnwkit.fuzz.library.registry import Contracts

CONTRACTS = Contracts()
MEAN, CVAR, MEAN_CVAR, EXPONENTIAL, DUAL_POWER = range(5)
LEVELS = {EXPONENTIAL: (0.5, 4, 0), DUAL_POWER: (2.5, 1)}  # the others take a share of the tail


def _spectrum(share: Array, measure: int, level: float, mean_weight: float) -> Array:
    """The weight of this share of the worst outcomes."""
    share = np.clip(share, 0, 1)
    if measure in (CVAR, MEAN_CVAR):
        mean_weight *= measure == MEAN_CVAR
        return mean_weight * share + (1 - mean_weight) * np.minimum(share / level, 1)
    if measure == EXPONENTIAL and level:
        return np.asarray(np.expm1(-level * share) / np.expm1(-level))
    return 1 - (1 - share) ** level if measure == DUAL_POWER else share


@CONTRACTS.launch(
    "FQF_SRMForward",
    f"q{GRID}, p{GRID}, out y[actions], measure, level, mean_weight",
    ACROSS,
    "quantiles, 1",
    p=Trial.fractions,
    measure=range(5),
    level=f"{LEVELS}.get(measure, (0.3, 0.05, 1))",
    mean_weight=(0.25, 0, 1),
)
def spectral_risk(q: Ball, p: Ball, measure: int, level: float, mean_weight: float) -> Ball:
    edges = concatenate([p[:, :1] * 0, cumulative(p, 1)]) / p.sum(keepdims=True)
    below = monotone(lambda x: _spectrum(x, measure, level, mean_weight), edges)
    below = below.widened(2 * FUNCTION_ULPS * ULP)
    return (q * (below[:, 1:] - below[:, :-1])).sum()


@CONTRACTS.launch(
    "FQF_MonotoneRearrange",
    f"q{GRID}, p{GRID}, out sorted_q{GRID}, out sorted_p{GRID}, out order{GRID}, "
    "out diagnostics[actions, 6]",
    ACROSS,
    "quantiles, 1",
    p=Trial.fractions,
)
def rearrange(q: Ball, p: Ball, actions: int, quantiles: int) -> tuple[Ball, ...]:
    """Ascending, and of equal quantiles the first comes first.

    The diagnostics are how often and how far neighbours cross, and then the probabilities' sum,
    least, largest and invalid count.
    """
    order = np.argsort(q.value, kind="stable")
    at = np.arange(actions)[:, None], order
    following = concatenate([q[:, 1:], q[:, -1:]])
    crossings = (following < q, maximum(q - following, 0))
    means = [x.sum() / max(quantiles - 1, 1) for x in crossings]
    return q[at], p[at], Ball(order), stack([*means, p.sum(), -(-p).max(), p.max(), (p < 0).sum()])
