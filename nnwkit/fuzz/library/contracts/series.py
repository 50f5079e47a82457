"""Kernels along time: scans, stacks of past bars, smoothing, differences and labels."""

import numpy as np

from nnwkit.fuzz.ball import Array, Ball, concatenate, monotone, rounded, stack, wave, where
from nnwkit.fuzz.library import maths
from nnwkit.fuzz.library.contract import Trial
from nnwkit.fuzz.library.registry import Contracts
from nnwkit.fuzz.sizes import WIDE

CONTRACTS = Contracts()


@CONTRACTS.launch(
    "FeatureSmoothing",
    "x[rows, width], out y[rows, reach + 1, width], reach",
    "rows, width",
    rows=WIDE,
    width=WIDE,
    reach=17,
)
def smoothing(x: Ball, rows: int, reach: int) -> Ball:
    """The means of ever more rows on both sides."""
    means = []
    for side in range(reach + 1):
        taps = np.arange(rows)[:, None] + np.arange(-side, side + 1)
        present: Array = (taps >= 0) & (taps < rows)
        means.append((maths.gather(x.swapaxes(), taps, present).sum() / present.sum(-1)).swapaxes())
    return stack(means, -2)


@CONTRACTS.launch(
    "STFS",
    "x[rows, columns], by_row[rows, 1], by_column[columns], out y[5, rows, columns]",
    "rows, columns, 5",
    "1, 1, 5",
    by_row="uniform(0, 1)",
    by_column="uniform(0, 1)",
)
def split_by_masks(x: Ball, by_row: Ball, by_column: Ball) -> Ball:
    return stack([x, x * by_row, x * (1 - by_row), x * by_column, x * (1 - by_column)], 0)


@CONTRACTS.launch(
    "AddToStack",
    "x[variables, 1, width], inout past[variables, depth, width], depth",
    "width, lanes, variables",
    "1, lanes, 1",
    width=6151,
)
def push(x: Ball, past: Ball) -> Ball:
    return concatenate([x, past[:, :-1]], 1)


@CONTRACTS.launch(
    "AggregationByTime",
    "x[variables, width], past[depth, variables, width], out y[levels, variables, width], "
    "depth, levels",
    "width, variables",
    levels=10,
)
def aggregate(t: Trial, x: Ball, past: Ball, levels: int) -> Ball:
    """Level l is the mean of 2^l rows of the stack, from row 2^l - 1 on. Missing rows are 0."""
    if t.either("stacked by variable", False, True):
        past = past.reshape(past.shape[1], past.shape[0], -1).swapaxes(0, 1)
    results, carried = [x], t.either("keeps the level before", 1, 0)
    for span in (2**level for level in range(1, levels)):
        terms = concatenate([results[-1][None] * carried, past[span - 1 : 2 * span - 1]], 0)
        results.append((terms / span).sum(0))
    return stack(results, 0)


@CONTRACTS.launch(
    "ConcatByLabel",
    "x[rows, width], labels[rows], table1[period1, width1], table2[period2, width2], "
    "out y[rows, width + width1 + width2], width, width1, width2, frame1, frame2, period1, period2",
    "rows, max(width, width1, width2), 3",
    labels="random.integers(-1000, 5000, shape) + 0.5",
    frame1=(1, 60),
    frame2=(7, 1440),
    width=WIDE,
    width1=WIDE,
    width2=WIDE,
)
def join_by_label(
    x: Ball, labels: Ball, table1: Ball, table2: Ball, frame1: int, frame2: int
) -> Ball:
    """A negative label may give any row of a table, or none."""

    def rows(table: Ball, frame: int) -> Ball:
        own = table[(labels.value // frame).astype(int) % table.shape[0]]
        return where(labels[:, None] < 0, Ball(0, 1e3), own)

    return concatenate([x, rows(table1, frame1), rows(table2, frame2)])


@CONTRACTS.launch(
    "PScan",
    "factors[length, width], x[length, width], gains[length, width], out y[length, width]",
    "length, width",
    "length, 1",
    factors=Trial.uniform,
    gains=(1,),
)
def scan(factors: Ball, x: Ball, length: int) -> Ball:
    """y[i] = factors[i] y[i - 1] + x[i], by doubling. Where the gains belong is left open."""
    for span in 2 ** np.arange((length - 1).bit_length()):
        x = concatenate([x[:span], x[span:] + factors[span:] * x[:-span]], 0)
        factors = concatenate([factors[:span], factors[span:] * factors[:-span]], 0)
    return x


@CONTRACTS.launch(
    "SSM2D_FeedForward",
    "ah[2, units, 2, width], b1[units, 1], b2[units, 1], x1[units, width], x2[units, width], "
    "c1[units, units], c2[units, units], delta1[units, units], delta2[units, units], "
    "out hidden[2, units, width], out y[units, width]",
    "units, width",
    "units, 1",
    width=WIDE,
    **dict.fromkeys(["ah", "b1", "b2", "c1", "c2", "delta1", "delta2"], Trial.uniform),
)
def state_space(
    ah: Ball, b1: Ball, b2: Ball, x1: Ball, x2: Ball, c1: Ball, c2: Ball, delta1: Ball, delta2: Ball
) -> tuple[Ball, Ball]:
    """One state along time, and one across variables."""
    hidden = ah.sum(0).swapaxes(0, 1) + stack([b1 * x1, b2 * x2], 0)
    readout = concatenate([c1 * delta1, c2 * delta2], 0).swapaxes()
    return hidden, readout @ hidden.reshape(-1, x1.shape[1])


@CONTRACTS.launch(
    "MarketStateDensity",
    "past[variables, depth, width], out y[variables, 2 * side + 1, width], depth, side, 0.25",
    "width, lanes, variables",
    "1, lanes, 1",
    past="uniform(-3, 3)",
    side=33,
    width=257,
)
def density(past: Ball, side: int, depth: int) -> Ball:
    """The share of past values in each bin of distance from the newest. The end bins are open."""
    steps = (past[:, :1] - past) * 4
    steps.error[:, 0] = 0  # the newest less itself
    bins = monotone(lambda x: np.clip(np.floor(x), -side, side), steps)
    counts = [(bins.value == at).sum(1) for at in range(-side, side + 1)]
    return Ball(np.stack(counts, 1), (bins.error > 0).sum(1, keepdims=True)) / depth


def _lagged(x: Ball, lags: Array) -> tuple[Ball, Ball]:
    """[rows, width] -> [lags, rows, width], and which of those rows exist."""
    rows = lags.astype(int)[:, None] + np.arange(x.shape[0])
    return x[rows % x.shape[0]], Ball((rows >= 0) & (rows < x.shape[0]))


@CONTRACTS.launch(
    "ConcatDiff",
    "x[rows, variables], out y[rows, 2, variables], lag",
    "rows, variables",
    lag=(1, 2, 5, 0),
)
def join_differences(x: Ball, lag: int) -> Ball:
    return stack([x, differences(x, Ball([lag]))[0]], 1)


@CONTRACTS.launch(
    "DilatedDifference",
    "x[units, width], lags[parts], out y[parts, units, width]",
    "units, parts, width",
    lags=range(-3, 10),
)
def differences(x: Ball, lags: Ball) -> Ball:
    others, present = _lagged(x, lags.value)
    return where(present[..., None], x - others, 0)


@CONTRACTS.launch(
    "DilatedCorrelation",
    "x[units, width], lags[parts], out y[units, parts, 2], width",
    "units, lanes, 2 * parts",
    "1, lanes, 1",
    lags=range(10),
)
def correlations(x: Ball, lags: Ball) -> Ball:
    """The product with the row at each lag, forward and then backward."""
    others, present = _lagged(x, np.outer(lags.value, (1, -1)).ravel())
    return where(present, (x * others).sum(), 0).swapaxes()


@CONTRACTS.launch(
    "LinearUpsample",
    "x[rows, 1, variables], out y[rows, parts, variables]",
    "rows, variables, parts",
)
def upsample(x: Ball, parts: int) -> Ball:
    """Each segment runs from the row before, or from 0, to its own, with both ends."""
    before = concatenate([x[:1] * 0, x[:-1]], 0)
    shares = rounded(Ball(np.linspace(1, 0, parts)[::-1, None]), 3)
    return before + shares * (x - before)


@CONTRACTS.launch(
    "TSPositonEncoder",
    "x[rows, octaves, parts, 2], times[rows, 1, 1], out y[rows, octaves, parts, 2], periods[parts]",
    "rows, octaves, parts",
    octaves=12,
    times="uniform(0, 1000)",
    periods=(60, 1440, 10080),
)
def add_phases(x: Ball, times: Ball, periods: Ball, octaves: int) -> Ball:
    speeds = rounded(Ball(2 * np.pi * 2.0 ** np.arange(octaves)[:, None]), maths.POW_ULPS)
    phases = times / periods * speeds
    return x + stack([wave(np.sin, phases), wave(np.cos, phases)])
