"""Convolutions with several windows, each of which has filters of its own."""

from collections.abc import Iterator

import numpy as np

from nnwkit.fuzz.ball import Ball, maximum, stack
from nnwkit.fuzz.library import maths
from nnwkit.fuzz.library.contract import Trial
from nnwkit.fuzz.library.maths import activate, affine
from nnwkit.fuzz.library.registry import Contracts

CONTRACTS = Contracts()


def _banks(w: Ball, widths: Ball, filters: int) -> Iterator[tuple[int, Ball]]:
    """Each window's width, and its weights [filters, width + 1]."""
    for width in widths.value.astype(int):
        yield width, w[: (width + 1) * filters].reshape(filters, -1)
        w = w[(width + 1) * filters :]


@CONTRACTS.launch(
    "FeedForwardMultWinConv",
    "w[(widths.sum() + parts) * filters], x[variables, windows, widths.sum()], "
    "out y[variables, windows, parts, filters], widths[parts], "
    "windows * widths.sum(), parts, filters, kind",
    "windows * parts * filters, variables",
    w=Trial.uniform,
    widths=Trial.widths,
    kind=maths.activation,
)
def adjacent(t: Trial, w: Ball, x: Ball, widths: Ball, filters: int, kind: int) -> Ball:
    """The windows lie side by side in each row."""
    results = []
    for width, own in _banks(w, widths, filters):
        results.append(affine(own, x[..., :width]))
        x = x[..., width:]
    return activate(t, stack(results, -2), kind)


@CONTRACTS.launch(
    "FeedForwardMultWinConvWPad",
    "w[(widths.sum() + parts) * filters], x[variables, windows * step], "
    "out y[variables, windows, parts, filters], widths[parts], windows * step, step, filters, kind",
    "windows, parts, variables",
    w=Trial.uniform,
    widths=Trial.widths,
    step=9,
    kind=maths.activation,
)
def padded(
    t: Trial, w: Ball, x: Ball, widths: Ball, windows: int, step: int, filters: int, kind: int
) -> Ball:
    """Each window is centred on its position."""
    results = []
    for width, own in _banks(w, widths, filters):
        taps = np.arange(windows)[:, None] * step + np.arange(width) - width // 2
        results.append(affine(own, maths.gather(x, taps, (taps >= 0) & (taps < windows * step))))
    return activate(t, stack(results, -2), kind)


@CONTRACTS.launch(
    "FeedForwardMaskMultWinConv",
    "w[variables, parts, filters, window + 1], x[variables, units, parts, window], "
    "gates[variables, units, parts, 1], out y[variables, units, filters], "
    "variables * units * parts * window, window, parts, kind",
    "units, filters, variables",
    w=Trial.uniform,
    gates=(1, 0.3, 0, -0.5),
    kind=maths.activation,
)
def experts(t: Trial, w: Ball, x: Ball, gates: Ball, kind: int) -> Ball:
    """The sum of the windows' results, each times its gate if that is positive."""
    results = affine(w, x.swapaxes(1, 2)).swapaxes(1, 2)
    return activate(t, (results * maximum(gates, 0)).sum(2), kind)
