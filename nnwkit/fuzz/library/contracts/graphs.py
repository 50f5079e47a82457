"""Kernels over the nodes of a graph: neighbours, sparse weights, and polynomials of its matrix."""

import numpy as np

from nnwkit.fuzz.ball import (
    Array,
    Ball,
    concatenate,
    count_above,
    maximum,
    rounded,
    sqrt,
    stack,
    where,
)
from nnwkit.fuzz.library import maths
from nnwkit.fuzz.library.contract import Arguments, Expected, Launch, Output, Trial
from nnwkit.fuzz.library.maths import activate, activated, softmax
from nnwkit.fuzz.library.registry import Contracts

CONTRACTS = Contracts()


def _largest(x: Ball, count: int) -> tuple[Array, Array]:
    """Their places in each row, and an infinite bound for those that rounding decides."""
    order = np.argsort(-x.value)[..., :count]
    return order, np.where(np.take_along_axis(count_above(x).error, order, -1), np.inf, 0)


def _squared_distances(a: Ball, b: Ball) -> Ball:
    """From each row of `a` to each of `b`."""
    gaps = a[..., None, :] - b[..., None, :, :]
    return rounded(gaps * gaps, maths.POW_ULPS).sum()


def _over_largest(x: Ball) -> Ball:
    largest = x.max(keepdims=True)
    return where(largest > 0, x / largest, x)


@CONTRACTS.launch(
    "DiagMatMult",
    "diagonal[variables, rows, 1], x[variables, rows, columns], "
    "out y[variables, rows, columns], kind",
    "rows, columns, variables",
    "1, columns, 1",
    diagonal=Trial.uniform,
    kind=maths.activation,
)
def scale_rows(t: Trial, diagonal: Ball, x: Ball, kind: int) -> Ball:
    return activate(t, diagonal * x, kind)


@CONTRACTS.launch(
    "InterpolationAttention",
    "x[nodes, dimension], w[dimension, dimension], a[2, dimension], places[nodes, dimension], "
    "out adjacency[nodes, nodes], out h[nodes, dimension], out weights[nodes, nodes], "
    "out y[nodes, dimension], dimension",
    "nodes, nodes",
    "1, nodes",
    x=Trial.uniform,
    w=Trial.uniform,
    a="uniform(-1, 1) / dimension",
    places="uniform(-0.3, 0.3)",
)
def interpolation(x: Ball, w: Ball, a: Ball, places: Ball) -> tuple[Ball, ...]:
    h = x @ w.swapaxes()
    halves = h @ a.swapaxes()
    weights = softmax(halves[:, :1] + halves[:, 1], shifted=True)
    adjacency = softmax(maximum(places @ places.swapaxes(), 0), shifted=True)
    return adjacency, h, weights, activated(weights @ h, maths.LEAKY)


@CONTRACTS.launch(
    "AdaptSpatialNorm",
    "x[nodes, length], weights[nodes, nodes], out moments[nodes, length, 2], out y[nodes, length]",
    "length, lanes, nodes",
    "1, lanes, 1",
    x=Trial.uniform,
    weights=Trial.fractions,
)
def spatial_norm(x: Ball, weights: Ball) -> tuple[Ball, Ball]:
    mean = weights @ x
    deviation = maths.weighted_deviation(mean, weights @ (x * x))
    return stack([mean, deviation]), (x - mean) / deviation


@CONTRACTS.launch(
    "ChebStep",
    "support[nodes, nodes], inout terms[step, nodes, nodes], step",
    "lanes, nodes, nodes",
    "lanes, 1, 1",
    nodes=131,
    step=(3, 3, 1, 2, 4, 5),
    terms=Trial.uniform,
)
def chebyshev(support: Ball, terms: Ball, nodes: int, step: int) -> Ball:
    """Up to step 3 it writes all terms so far, and after that only the last."""
    known = stack([Ball(np.eye(nodes)), support], 0) if step <= 3 else terms[:-1]
    return concatenate([known, (support @ known[-1] * 2 - known[-2])[None]], 0)[:step]


@CONTRACTS.launch(
    "SignificantNeighborsSampling",
    "x[nodes, dimension], first[near], second[near], out nearest[nodes, near], dimension",
    "nodes, near",
    "1, near",
    near=129,
    others=257,
    nodes="2 * near + others - 1",
    order="random.permutation(nodes)",
    first="order[:near]",
    second="order[near : 2 * near]",
    x=Trial.uniform,
)
def neighbours(x: Ball, first: Ball, second: Ball, near: int) -> Ball:
    """The nearer half of both lists of candidates, nearest first."""
    candidates = concatenate([first, second]).value.astype(int)
    order, doubt = _largest(-_squared_distances(x, x[candidates]), near)
    return Ball(candidates[order], doubt)


@CONTRACTS.launch(
    "SparseMHScores",
    "x[nodes, 2, heads], others[nodes, near], out y[nodes, near, heads], sparse",
    "nodes, near, heads",
    "1, near, 1",
    others="range(nodes)",
    sparse=(0.3, 0.7),
)
def neighbour_scores(x: Ball, others: Ball, sparse: float) -> Ball:
    """A softmax of the logits in the upper part of their range."""
    logits = (x[:, :1] + x[others.value.astype(int), 1]).swapaxes()
    low, high = -(-logits).max(keepdims=True), logits.max(keepdims=True)
    return softmax(logits, 1 - (logits < (high - low) * sparse + low), shifted=True).swapaxes()


@CONTRACTS.launch(
    "SparseSoftMax",
    "x[rows, width], out y[rows, kept], out places[rows, kept], kept",
    "rows, width",
    "1, width",
    kept="range(1, width + 1)",
)
def top_softmax(x: Ball, kept: int) -> tuple[Ball, Ball]:
    """Of the largest values, in descending order. Of equal ones the first comes first."""
    order = np.argsort(-x.value, kind="stable")[:, :kept]
    return softmax(x.moved(lambda v: np.take_along_axis(v, order, -1)), shifted=True), Ball(order)


@CONTRACTS.launch(
    "SparseSoftmaxHausdorff",
    "a[nodes, 1, dimension], b[others, dimension], out y[nodes, others], "
    "out places[nodes, others, kept], dimension, kept",
    "dimension, nodes, others",
    "dimension, 1, 1",
    a=Trial.uniform,
    b=Trial.uniform,
    others=257,
    kept="range(1, min(dimension, 16) + 1)",
)
def soft_distance(a: Ball, b: Ball, kept: int) -> tuple[Ball, Ball]:
    """The largest gaps between two rows' components, weighted by their softmax."""
    gaps = abs(a - b)
    order, doubt = _largest(gaps, kept)
    top = gaps.moved(lambda x: np.take_along_axis(x, order, -1))
    return (softmax(top, shifted=True) * top).sum(), Ball(order, doubt)


@CONTRACTS.launch(
    "RandomWalk",
    "x[rows, columns], out shares[rows, 1], out y[rows, columns], columns",
    "rows, lanes",
    "1, lanes",
    x="uniform(0, 1)",
)
def random_walk(x: Ball) -> tuple[Ball, Ball]:
    """Each node also has a loop of weight 1."""
    shares = 1 / (x.sum(keepdims=True) + 1)
    return shares, x * shares


@CONTRACTS.add("CalcDistance", "ppi", "ppiiipi")
def distances(t: Trial) -> Launch:
    """Squared, and as shares of each row's largest. In 2026 that is a choice, and in groups."""
    nodes, width = t.size("nodes", 129, power=2), t.size("dimension", 9)
    groups, scaled = (t.size("groups", 3, 67), t.flag("scaled")) if t.arity > 3 else (1, True)
    x, y = t.data(groups, nodes, width), Output(groups, nodes, nodes)

    def expect() -> Expected:
        squares = _squared_distances(x, x)
        return {y: _over_largest(squares) if scaled else squares}

    arguments: Arguments = [x, y, width, groups, scaled]
    return t.flagged(Launch(arguments, (nodes, nodes, groups), expect, (1, nodes, 1)))


@CONTRACTS.launch(
    "MaskByDistance",
    "real[nodes, dimension], imaginary[nodes, dimension], out y[nodes, nodes], dimension",
    "nodes, nodes",
    "1, nodes",
    real=Trial.uniform,
    imaginary=Trial.uniform,
)
def nearness(real: Ball, imaginary: Ball) -> Ball:
    """Of the magnitudes: 1 for a node itself, and 0 for the farthest from it."""
    sizes = sqrt(real * real + imaginary * imaginary)
    squares = where(Ball(np.eye(sizes.shape[0])), 0, _squared_distances(sizes, sizes))
    return 1 - _over_largest(sqrt(squares))
