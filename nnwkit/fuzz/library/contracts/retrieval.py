"""Memories that are searched by score: RAG's scenarios, and RankTCM's past queries."""

import numpy as np

from nnwkit.fuzz.ball import Ball, sigmoid, sqrt, stack, where
from nnwkit.fuzz.library import maths
from nnwkit.fuzz.library.contract import Exact, Trial
from nnwkit.fuzz.library.registry import Contracts

CONTRACTS = Contracts()
NO_INDEX, NO_SCORE = -1, float(np.finfo(np.float32).min)  # of an empty slot


@CONTRACTS.launch(
    "RAGScore",
    "query[dimension], centroids[size, dimension], used[size], out y[size], size, dimension",
    "size",
    query="uniform(0.1, 1) * random.choice((-1, 1), shape)",
    centroids="uniform(0.1, 1) * random.choice((-1, 1), shape)",
    used=(1, 1, 0),
)
def cosines(query: Ball, centroids: Ball, used: Ball) -> Ball:
    lengths = sqrt((query * query).sum(keepdims=True)) * sqrt((centroids * centroids).sum())
    return where(used, (query * centroids).sum() / lengths, NO_SCORE)


def _scores(t: Trial, size: int) -> Ball:
    return where(t.choices.random.random(size) < 0.2, NO_SCORE, t.data(size))


def _candidates(indexes: Ball, scores: Ball) -> Ball:
    return stack([where(scores.value == NO_SCORE, NO_INDEX, indexes), scores])


def _shuffled(t: Trial, size: int, _: int) -> Ball:
    return Exact(_candidates(Ball(t.choices.random.permutation(size)), _scores(t, size)).value)


BEST = "out y[ceil_div(size, lanes), kept, 2], size, lanes, kept"
BLOCKS, KEPT = "ceil_div(size, lanes) * lanes", "range(1, lanes + 1)"


@CONTRACTS.launch(
    "RAGMerge", f"candidates[size, 2], {BEST}", BLOCKS, "lanes", kept=KEPT, candidates=_shuffled
)
def best_candidates(candidates: Ball, size: int, lanes: int, kept: int) -> Ball:
    """The best of each block, as index and score. Of equal ones the lower index comes first."""
    slots = maths.blocks(size, lanes)
    indexes = maths.gather(candidates[:, 0], slots, slots < size, NO_INDEX)
    scores = maths.gather(candidates[:, 1], slots, slots < size, NO_SCORE)
    order = np.lexsort((indexes.value, -scores.value))[:, :kept]
    return stack([indexes, scores])[np.arange(len(slots))[:, None], order]


@CONTRACTS.launch("RAGPartial", f"scores[size], {BEST}", BLOCKS, "lanes", kept=KEPT, scores=_scores)
def best_scores(scores: Ball, size: int, lanes: int, kept: int) -> Ball:
    return best_candidates(_candidates(Ball(np.arange(size)), scores), size, lanes, kept)


@CONTRACTS.launch(
    "RAGTokenGate",
    "x[tokens, dimension + 2], out y[tokens, dimension + 2], relevance[1], w[2], out share[1], "
    "tokens, dimension + 2, sharpness",
    "1",
    relevance=Trial.uniform,
    w=Trial.uniform,
    sharpness=(1, 10),
)
def gate_tokens(x: Ball, relevance: Ball, w: Ball, sharpness: float) -> tuple[Ball, Ball]:
    """A token's last number but one is its weight. If none has any, the gate is shut."""
    share = where(x[:, -2].max() > 0, sigmoid((relevance - w[1]) * sharpness), 0)
    return x * share, share


@CONTRACTS.launch(
    "CogDriverRankTCMInsertPending",
    "inout memory[depth, variables, width], inout ages[depth, variables], "
    "inout scores[depth, variables], inout valid[depth, variables], x[variables, width], "
    "depth, width, variables",
    "variables, width",
    "1, width",
    ages="random.permuted(np.indices(shape)[0], axis=0)",
    scores=(0, 0.25, 0.5, 1),
    valid=(1, 1, 1, 1, 1, 1, 1, 0),
)
def insert(
    t: Trial, memory: Ball, ages: Ball, scores: Ball, valid: Ball, x: Ball
) -> tuple[Ball, ...]:
    """Into the first empty slot, or else that of the lowest score. Ties go by any one rule."""
    by_age = t.either("a tie evicts the youngest, oldest or first", 1, -1, 0) * ages.value
    keys = (by_age * valid.value, scores.value * valid.value, valid.value)
    taken = np.arange(valid.shape[0])[:, None] == np.lexsort(keys, axis=0)[0]
    return (
        where(taken[..., None], x, memory),
        where(taken, 1, ages + valid),
        where(taken, 0, scores),
        where(taken, 1, valid),
    )
