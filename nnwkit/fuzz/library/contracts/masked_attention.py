"""The later kinds of attention, in which a work-group shares one query of one head."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from nnwkit.fuzz.ball import Array, Ball, concatenate, exp, log, stack, where
from nnwkit.fuzz.library.contract import Trial
from nnwkit.fuzz.library.maths import by_head, scaled_logits, softmax
from nnwkit.fuzz.library.registry import Contracts

CONTRACTS = Contracts()

Q, Y = "q[queries, heads, dimension]", "out y[queries, heads, dimension]"
SCORES, TOTALS = "out scores[queries, heads, keys]", "out log_totals[queries, heads]"
KV, KEY_HEADS = "kv[keys, 2, key_heads, dimension]", "range(1, heads + 1)"


def _launch(
    kernel: str, arguments: str, across: str = "keys", **names: Any
) -> Callable[[Callable[..., Any]], object]:
    """Queries and keys are of ordinary size, since not all of these guard their exponents."""
    names = {"q": Trial.uniform, "kv": Trial.uniform, "key_heads": KEY_HEADS} | names
    return CONTRACTS.launch(
        kernel, arguments, f"queries, {across}, heads", f"1, {across}, 1", **names
    )


def _per_head(x: Ball, heads: int) -> Ball:
    """[keys, key heads, n] -> [heads, keys, n]"""
    return by_head(x[:, np.arange(heads) % x.shape[1]])


def _keys_and_values(kv: Ball, heads: int) -> tuple[Ball, Ball]:
    return _per_head(kv[:, 0], heads), _per_head(kv[:, 1], heads)


def _attend(logits: Ball, v: Ball, keep: Ball | float = 1.0) -> tuple[Ball, Ball]:
    weights = softmax(logits, keep, shifted=True)
    return by_head(weights), by_head(weights @ v)


def _scaled_attention(q: Ball, kv: Ball, keep: Ball) -> tuple[Ball, Ball]:
    k, v = _keys_and_values(kv, q.shape[1])
    return _attend(scaled_logits(by_head(q), k), v, keep)


def _from_the_query_on(queries: int, keys: int, masked: bool) -> Ball:
    """The newest bar comes first, so this mask hides the keys before each query."""
    return Ball(1 - masked * np.tri(queries, keys, -1))


def _log_total(logits: Ball, keep: Ball | float = 1.0) -> Ball:
    return log(where(keep, exp(logits), 0).sum()).swapaxes()


@_launch(
    "MH2PyrAttentionOut",
    f"{Q}, {KV}, {SCORES}, {Y}, dimension, key_heads, window",
    queries="keys",
    window=67,
)
def pyramid(q: Ball, kv: Ball, keys: int, window: int) -> tuple[Ball, Ball]:
    apart = np.abs(np.arange(keys) - np.arange(keys)[:, None])
    return _scaled_attention(q, kv, Ball(apart <= (window + 1) // 2))


@_launch(
    "MHMaskAttentionOut",
    f"{Q}, {KV}, {SCORES}, mask[queries, heads, keys], {Y}, dimension, key_heads, 0.5",
    mask=(1, 1, 0.75, 0.25, 0),
)
def masked(q: Ball, kv: Ball, mask: Ball) -> tuple[Ball, Ball]:
    return _scaled_attention(q, kv, by_head(mask) > 0.5)


@_launch(
    "MaskAttention",
    f"{Q}, {KV}, {SCORES}, mask[queries, keys], {Y}, dimension, key_heads",
    mask=(1, 1, 0.75, 0.25, 0),
)
def softly_masked(q: Ball, kv: Ball, mask: Ball, heads: int) -> tuple[Ball, Ball]:
    """The mask scales each logit, and one of 0 hides its key."""
    k, v = _keys_and_values(kv, heads)
    return _attend(scaled_logits(by_head(q), k) * mask, v, mask)


@_launch(
    "MaskAttentionComplex",
    f"q[queries, heads, dimension, 2], kv[keys, 2, key_heads, dimension, 2], {SCORES}, "
    "mask[queries, heads, keys], out y[queries, heads, dimension, 2], dimension, key_heads",
    mask="uniform(0.1, 1)",
)
def complex_masked(q: Ball, kv: Ball, mask: Ball, heads: int, dimension: int) -> tuple[Ball, Ball]:
    """A weight is the mask times the magnitude of exp(q k / √d)."""
    k, v = (
        _per_head(kv[:, part].reshape(kv.shape[0], -1, 2 * dimension), heads) for part in (0, 1)
    )
    conjugate = by_head((q * np.array([1, -1])).reshape(-1, heads, 2 * dimension))
    return _attend(conjugate @ k.swapaxes() / math.sqrt(dimension) + log(by_head(mask)), v)


def _picked(x: Ball, rows: Ball) -> Ball:
    """Each head's own `rows` [count, heads] of `x` [units, heads, n], as [heads, count, n]."""
    return by_head(x[rows.value.astype(int), np.arange(x.shape[1])])


@_launch(
    "QIndexAttention",
    f"q[units, heads, dimension], kv[keys, key_heads, dimension, 2], {SCORES}, "
    f"chosen[queries, heads], {Y}, dimension, key_heads",
    chosen="range(units)",
)
def indexed(q: Ball, kv: Ball, chosen: Ball, heads: int) -> tuple[Ball, Ball]:
    k, v = (_per_head(kv[..., part], heads) for part in range(2))
    return _attend(_picked(q, chosen) @ k.swapaxes(), v)


@_launch(
    "ProbAttentionQeuryImp",
    f"{Q}, kv[units, heads, dimension, 2], chosen[keys, heads], out y[queries, heads], dimension",
    chosen="range(units)",
)
def importance(q: Ball, kv: Ball, chosen: Ball) -> Ball:
    products = by_head(q) @ _picked(kv[..., 0], chosen).swapaxes()
    return by_head(products.max(keepdims=True) - products.mean())


@_launch(
    "SpikeMHAttention",
    f"kv[keys, 3, heads, dimension], bias[keys], {SCORES}, {Y}, dimension, mask",
    queries="keys",
    bias=Trial.uniform,
    mask=(False, True),
)
def spiking(kv: Ball, bias: Ball, keys: int, mask: bool) -> tuple[Ball, Ball]:
    q, k, v = (by_head(kv[:, part]) for part in range(3))
    logits = q @ k.swapaxes() + where(Ball(np.eye(keys)), bias, 0)
    return _attend(logits, v, _from_the_query_on(keys, keys, mask))


@_launch(
    "GlobalLocalAttention",
    f"{Q}, kv[keys, heads, dimension, 2], out scores[queries, pairs, keys + near], "
    f"mask[queries, near], labels[queries, near], {Y}, dimension, keys, near",
    "max(keys, near)",
    heads="2 * pairs",
    pairs=33,
    near=129,
    mask="uniform(0.1, 1)",
    labels="range(keys)",
)
def global_local(q: Ball, kv: Ball, mask: Ball, labels: Ball) -> tuple[Ball, Ball]:
    """Even heads see all keys. Odd ones see each query's own few, with logits times the mask."""
    q, k, v = by_head(q), by_head(kv[..., 0]), by_head(kv[..., 1])
    wide, wide_y = _attend(q[::2] @ k[::2].swapaxes(), v[::2])
    own: Array = labels.value.astype(int)
    near = softmax((q[1::2, :, None] * k[1::2, own]).sum() * mask, shifted=True)
    near_y = by_head((near[..., None] * v[1::2, own]).sum(-2))
    return concatenate([wide, by_head(near)]), stack([wide_y, near_y], -2)


def _flash(q: Ball, k: Ball, v: Ball, mask: bool) -> tuple[Ball, Ball]:
    logits, keep = scaled_logits(by_head(q), k), _from_the_query_on(q.shape[0], k.shape[1], mask)
    return _log_total(logits, keep), _attend(logits, v, keep)[1]


@_launch(
    "MHFlashAttention",
    f"{Q}, kv[keys, 2, heads, dimension], {TOTALS}, {Y}, dimension, keys, mask",
    "lanes",
    mask=(False, True),
)
def flash(q: Ball, kv: Ball, mask: bool) -> tuple[Ball, Ball]:
    return _flash(q, by_head(kv[:, 0]), by_head(kv[:, 1]), mask)


@_launch(
    "MHFlashSTCA",
    f"{Q}, kv[keys, dimension], {TOTALS}, {Y}, dimension, keys, mask",
    "lanes",
    mask=(False, True),
)
def flash_with_shared_rows(q: Ball, kv: Ball, mask: bool) -> tuple[Ball, Ball]:
    return _flash(q, kv[None], kv[None], mask)


@_launch(
    "MHCrossAttvsSim",
    f"{Q}, k[keys, heads, dimension], v[keys, heads, dimension], "
    f"prototypes[keys, heads, dimension], levels[queries, heads], {TOTALS}, {Y}, "
    "out similarity[queries, heads, dimension], dimension, keys",
    "lanes",
    k=Trial.uniform,
    levels="uniform(0, 0.9 / keys)",
)
def similarity(q: Ball, k: Ball, v: Ball, prototypes: Ball, levels: Ball) -> tuple[Ball, ...]:
    """Weights below the query's level drop out, and the rest sum to 1."""
    logits = scaled_logits(by_head(q), by_head(k))
    keep = softmax(logits, shifted=True) > levels.swapaxes()[..., None]
    return _log_total(logits), *(_attend(logits, by_head(x), keep)[1] for x in (v, prototypes))


@_launch(
    "MHFAT",
    f"{Q}, {KV}, scales[queries, heads, keys], {SCORES}, {Y}, dimension, mask",
    key_heads="heads",
    scales=(1, 0.5, -1, 0),
    mask=(False, True),
)
def field_aware(q: Ball, kv: Ball, scales: Ball, mask: bool) -> tuple[Ball, Ball]:
    """Each logit has a scale, and one of 0 hides its key."""
    logits = by_head(q) @ by_head(kv[:, 0]).swapaxes() * by_head(scales)
    keep = where(by_head(scales), _from_the_query_on(q.shape[0], kv.shape[0], mask), 0)
    return _attend(logits, by_head(kv[:, 1]), keep)
