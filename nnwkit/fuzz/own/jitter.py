"""How much rounding can move a whole network's results.

Worst-case bounds say nothing after many layers. So the net is run several times with exaggerated,
random rounding, which also flips the ties and thresholds that a device might flip.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from nnwkit.fuzz.ball import ULP, Array, Ball, distance
from nnwkit.runtime.backends.reference import NumpyBackend
from nnwkit.runtime.ir.evaluation import OpByOp
from nnwkit.runtime.ir.tensor import ELEMENTWISE, Op, Tensor

SAMPLES = 4
JITTER = 4 * ULP
MARGIN = 16  # times the largest change seen

_EXACT = {Op.NEG, Op.ABS, Op.MAXIMUM, Op.MINIMUM, Op.WHERE}
_SUMS = (Op.SUM, Op.MATMUL, Op.TOTAL)


@dataclass
class _Jittery(OpByOp):
    random: np.random.Generator = field(default_factory=np.random.default_rng)

    def _shaken(self, x: Array) -> Array:
        """Whole numbers stay, since they are counts and indexes that no device rounds."""
        noise = self.random.uniform(-JITTER, JITTER, np.shape(x))
        return np.where(x == np.rint(x), x, x * (1 + noise)).astype(np.float32)

    def apply(self, tensor: Tensor, *inputs: Any) -> Any:
        if tensor.op in _SUMS:
            return super().apply(tensor, *map(self._shaken, inputs))
        result = super().apply(tensor, *inputs)
        return self._shaken(result) if tensor.op in ELEMENTWISE - _EXACT else result


class Gauge:
    """A NumPy program whose results carry the tolerance that a device is held to."""

    def __init__(self, outputs: Sequence[Tensor], stateful: Sequence[Tensor]) -> None:
        self.roots = [*outputs, *stateful]
        self.reference = NumpyBackend().compile(outputs, stateful)

    def run(self, feeds: Mapping[str, Array], state: Array, seed: int) -> list[Ball]:
        random, bars = np.random.default_rng(seed), next(iter(feeds.values())).shape[:2]
        samples = [
            _Jittery(np.float32, feeds, state.copy(), bars, random).evaluate(self.roots, {})
            for _ in range(SAMPLES)
        ]
        results = []
        for at, value in enumerate(self.reference.run(feeds, state.copy())):
            moved = max(distance(sample[at], value).max() for sample in samples)
            scale = np.abs(np.where(np.isfinite(value), value, 0)).max()
            results.append(Ball(value, MARGIN * (float(moved) + ULP * scale) + 1e-30))
        return results
