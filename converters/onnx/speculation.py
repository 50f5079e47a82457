"""The graph as it is while every value stays finite, and the few tensors that prove they did.

The library guards nearly every sum against NaN. Testing each one would cost more than the sums, so
the export first runs without guards, and runs again with them only if a witness is not finite.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from nnwkit.converters.onnx import arithmetic, patterns
from nnwkit.runtime.ir import idioms, ops
from nnwkit.runtime.ir.evaluation import fold
from nnwkit.runtime.ir.tensor import (
    Accumulate,
    Body,
    Carry,
    Op,
    Scan,
    Tensor,
    argument,
    constant,
    is_guarded,
    ordered,
    unshaped,
    with_inputs,
)

_FEWEST_FAST_ROOTS = 64
_MOVES_ALL = {Op.RESHAPE, Op.BROADCAST, Op.PERMUTE, Op.CONCAT, Op.HISTORY, Op.NEG, Op.ABS}
_EXTREMES = {Op.MAX, Op.MAXIMUM, Op.MINIMUM}
_ALWAYS_FINITE = {Op.LESS, Op.EQUAL, Op.TOP_K}
_SELECTS = _MOVES_ALL - {Op.HISTORY} | _EXTREMES | {Op.SLICE, Op.TAKE, Op.PICK, Op.KTH_LARGEST}
# A finite result proves that all inputs were finite.
_SPREADS = _MOVES_ALL | {Op.ADD, Op.SUB, Op.MUL, Op.SUM, Op.MATMUL, Op.LEAKY_RELU, Op.SQRT, Op.LOG}
# Finite inputs prove that the result is.
_KEEPS = _SELECTS | {Op.TANH, Op.SIGMOID, Op.LEAKY_RELU, Op.SIN, Op.COS, Op.FLOOR}


@dataclass
class Speculation:
    """Equal to the graph that it was made from, if all that is `assumed` is finite."""

    overflowing: set[Tensor] = field(default_factory=set)  # left as they are
    assumed: list[Tensor] = field(default_factory=list)
    nan_free: set[Tensor] = field(default_factory=set)  # ops that may then ignore special values
    new: dict[Tensor, Tensor] = field(default_factory=dict)
    _selections: dict[Tensor, Tensor] = field(default_factory=dict)  # by what replaced them
    _often_infinite: set[Tensor] = field(default_factory=set)

    def rewrite(self, roots: Sequence[Tensor]) -> list[Tensor]:
        for x in ordered(roots, stop=self.new.__contains__):
            if x in self.new:
                continue
            same = with_inputs(x, [self.new[y] for y in x.inputs])
            speculate = same.varying and x not in self.overflowing
            new = self.new[x] = self._unguarded(same) if speculate else same
            if same.op is Op.WHERE and new is not same:
                self._selections[new] = same
            if new not in same.inputs and self._is_often_infinite(same):
                self._often_infinite.add(new)
        return [self.new[x] for x in roots]

    def witnesses(self) -> list[Tensor]:
        return _witnesses(self.assumed)

    def _unguarded(self, x: Tensor) -> Tensor:
        if patterns.is_barrier(x):
            return x
        if x.op is Op.WHERE:
            x = arithmetic.merged(x, self._selections.get(x.inputs[2], x.inputs[2]))
        form = arithmetic.masked_exponential(x)
        if form is not None and self._often_infinite.isdisjoint(form[1]):
            return self._adopted(form)
        if any(y in self._often_infinite for y in x.inputs if y.varying or x.op is Op.MATMUL):
            return x
        if (tested := idioms.tested(x)) is not None:
            self.assumed.append(tested)
            return constant(1).broadcast(*x.shape)
        if x.op is Op.WHERE and not x.inputs[0].varying and fold(x.inputs[:1])[0].all():
            return x.inputs[1].broadcast(*x.shape)
        if (form := arithmetic.as_arithmetic(x)) is not None:
            return self._adopted(form)
        if is_guarded(x):
            x = patterns.without_guard(x)
            self.assumed.append(x)
        elif x.op in _EXTREMES and self._often_infinite.isdisjoint(x.inputs):
            self.assumed += [y for y in x.inputs if y.varying]
            self.nan_free.add(x)
        elif x.op is Op.SQRT and x.size >= _FEWEST_FAST_ROOTS:
            # The fast operator needs normal numbers. Powers of two scale without rounding.
            root = ops.sqrt(x.inputs[0] * 2.0**32)
            self.assumed.append(root.inputs[0])
            self.nan_free.add(root)
            return root * 2.0**-16
        elif isinstance(x, Accumulate):
            return self._accumulate(x)
        elif isinstance(x, Scan):
            return self._scan(x)
        return x

    def _adopted(self, form: arithmetic.Form) -> Tensor:
        result, operands = form
        self.assumed += operands
        core = unshaped(result)
        if core.op in _EXTREMES:
            self.nan_free.add(core)
        return result

    def _is_often_infinite(self, x: Tensor) -> bool:
        """Masks put infinities in on purpose, and the exponential of a ratio overflows on ordinary
        data. Nothing is assumed of such values: the guard that they reach stays."""
        if not x.varying:
            return not np.isfinite(fold([x])[0]).all()
        if x.op is Op.EXP:
            exponent = unshaped(x.inputs[0])
            return exponent.op is Op.DIV and exponent.inputs[1].varying
        if x.op in _ALWAYS_FINITE or is_guarded(x):
            return False
        if x.op is Op.WHERE and idioms.tested(x.inputs[0]) is not None:
            return x.inputs[2] in self._often_infinite
        return not self._often_infinite.isdisjoint(x.inputs)

    def _accumulate(self, x: Accumulate) -> Tensor:
        body = x.body
        inner = Speculation()
        results = inner.rewrite(body.results)
        # The sum of two finite arguments may overflow, but it cannot be NaN.
        tests_infinity = any(
            idioms.tested_for_finiteness(y) is not None for y in ordered(body.results)
        )
        safe = set(body.arguments) | _proved_by(results)
        unproved = [y for y in _underived(inner.assumed) if y not in safe]
        if not inner.assumed or any(
            tests_infinity or y.op is not Op.ADD or not safe.issuperset(y.inputs) for y in unproved
        ):
            return x
        result = replace(x, body=Body(body.arguments, tuple(results)))
        self.nan_free |= {*inner.nan_free, result}
        self.assumed += [*x.inputs, result]
        return result

    def _scan(self, loop: Scan) -> Tensor:
        """What its body assumes comes out as further carries, which nothing in it reads."""
        before, after = patterns.opened(loop)
        inner = replace(self, assumed=[], new={x: x for x in loop.inputs})
        after = inner.rewrite(after)
        witnesses = _witnesses([*inner.assumed, *_finite_if(inner.assumed, after)])
        unread = [argument(x.shape) for x in witnesses]
        # The loop's inputs stand for themselves in its body, so opening it keeps each tensor.
        body = Body((*before, *unread, *loop.inputs), (*after, *witnesses))
        loop = replace(loop, body=body, states=loop.states + (None,) * len(witnesses))
        for index, x in enumerate(witnesses, len(after)):
            self.assumed.append(Carry(Op.CARRY, (loop,), x.shape, index))
        return loop


def _finite_if(assumed: Sequence[Tensor], results: Sequence[Tensor]) -> list[Tensor]:
    """The `results` that prove some of `assumed` finite. They leave the loop in any case."""
    return [x for x in results if not _proved_by([x]).isdisjoint(assumed)]


def _proved_by(roots: Iterable[Tensor]) -> set[Tensor]:
    """All that must be finite if `roots` are."""
    proved, stack = set(), list(roots)
    while stack:
        if (x := stack.pop()) not in proved:
            proved.add(x)
            stack += _spreading_inputs(x)
    return proved


def _spreading_inputs(x: Tensor) -> Sequence[Tensor]:
    if isinstance(x, Accumulate):
        proved = _proved_by(x.body.results)
        return [y for y, term in zip(x.inputs, x.body.arguments[1:], strict=True) if term in proved]
    if x.op is Op.DIV:
        return x.inputs[:1]
    return x.inputs if x.op in _SPREADS or patterns.is_barrier(x) else ()


def _underived(assumed: Sequence[Tensor]) -> list[Tensor]:
    """Those of `assumed` that are not finite merely because earlier ones are, inputs first."""
    given = {unshaped(x) for x in assumed}
    kept = []
    finite: set[Tensor] = set()
    for x in ordered(assumed, stop=lambda x: not x.varying):
        if not x.varying:
            derived = bool(np.isfinite(fold([x])[0]).all())
        elif x.op is Op.WHERE:
            derived = finite.issuperset(x.inputs[1:])
        else:
            derived = x.op in _ALWAYS_FINITE or (x.op in _KEEPS and finite.issuperset(x.inputs))
        if derived or x in given:
            finite.add(x)
        if x in given and not derived:
            kept.append(x)
    return kept


def _witnesses(assumed: Sequence[Tensor]) -> list[Tensor]:
    """Few tensors whose being finite proves that all of `assumed` are."""
    needed = _underived(assumed)
    implied = _proved_by(y for x in needed for y in _spreading_inputs(x))
    return [x for x in needed if x not in implied]
