"""Layers that carry several scenarios beside the market's state."""

import numpy as np

from nnwkit.fuzz.ball import Ball, clip, concatenate, log, stack
from nnwkit.fuzz.library.maths import SIGMOID, activated
from nnwkit.fuzz.library.registry import Contracts

CONTRACTS = Contracts()
STEPS = "scenarios, variables, horizon"


@CONTRACTS.launch(
    "ScenarioForecastForward",
    f"x[variables, 1, dimension], prototypes[{STEPS}, dimension], "
    f"inout pairs[{STEPS}, 2, dimension], inout summaries[scenarios, 2, variables, dimension], "
    f"inout same_pairs[{STEPS}, 2, dimension], residuals[{STEPS}, dimension], logits[scenarios], "
    f"doubts[{STEPS}], inout z[{STEPS}, dimension], inout u[{STEPS}], p[scenarios], "
    f"scenarios, horizon, dimension, phase, inout log_p[scenarios], inout log_u[{STEPS}], "
    "variables, inout valid[scenarios], w1[count], w2[count + 1], w3[count + 2], "
    "count, count + 1, count + 2",
    "dimension, variables, scenarios",
    "dimension, variables, 1",
    scenarios=67,
    horizon=129,
    phase=(0, 1),
    doubts="uniform(-1, 11)",
    p="uniform(0, 1)",
    valid=(1, 1, 0),
)
def forecast(
    phase: int,
    x: Ball,
    prototypes: Ball,
    residuals: Ball,
    doubts: Ball,
    p: Ball,
    pairs: Ball,
    summaries: Ball,
    same_pairs: Ball,
    z: Ball,
    u: Ball,
    log_p: Ball,
    log_u: Ball,
    valid: Ball,
) -> tuple[Ball, ...]:
    """Phase 0 gathers the inputs of three maps, and phase 1 makes forecasts of their results.

    A scenario is valid until it meets a value that is not finite.
    """
    if phase == 0:
        states = x.moved(lambda values: np.broadcast_to(values, prototypes.shape))
        pairs = same_pairs = concatenate([states, prototypes])
        summaries = stack([states[:, :, 0], prototypes.swapaxes().mean()[..., 0]], 1)
        valid = Ball(np.ones(valid.shape))
    else:
        z, u = x + prototypes + residuals, clip(doubts + 0.001, 0.001, 10)
        log_p, log_u = log(p + 1e-6), log(u + 1e-6)
    return pairs, summaries, same_pairs, z, u, log_p, log_u, valid


@CONTRACTS.launch(
    "INFNetBGU",
    "moves[variables + 1 + scenarios, 1, dimension, 2], series[variables, units, dimension], "
    "context[1, tokens, dimension], plans[scenarios, 1, dimension], "
    "out new_series[variables, units, dimension], out new_context[tokens, dimension], "
    "out new_plans[scenarios, dimension], units, variables, tokens, scenarios",
    "max(units, tokens, scenarios), dimension, variables + 2",
    scenarios=67,
)
def modulate(moves: Ball, series: Ball, context: Ball, plans: Ball) -> tuple[Ball, ...]:
    """Each variable, the context and each scenario is scaled by 1 to 2, and shifted."""
    results = []
    for x in (series, context, plans):
        own, moves = moves[: x.shape[0]], moves[x.shape[0] :]
        results.append(x * (1 + activated(own[..., 0], SIGMOID)) + own[..., 1])
    return tuple(results)
