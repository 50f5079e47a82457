"""Trial bars: to learn where a net overflows as a matter of course, and to check an export."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from nnwkit.converters.onnx.interface import Interface
from nnwkit.converters.onnx.patterns import without_guard
from nnwkit.runtime.ir.evaluation import OpByOp
from nnwkit.runtime.ir.tensor import Array, Op, Tensor, is_guarded
from nnwkit.runtime.lowering.graph import Graph

_PROBED_BARS = 3
_HUGE = 1e14  # what reaches this on a few bars is likely to overflow on others


def trial_inputs(graph: Graph, interface: Interface, bars: int, seed: int) -> dict[str, Array]:
    """Seeded rows for each of the export's inputs."""
    random = np.random.default_rng(seed)
    inputs = {}
    for name, size in interface.input_sizes.items():
        draw: Any = random.random if name == "noise_uniform" else random.standard_normal
        inputs[name] = draw((bars, size), np.float32)
    # The last input that the file stores has the scale that the net was trained on.
    for slot, tensor in graph.stores:
        if tensor is graph.layers[0] and slot.values.size == inputs["input"].shape[1]:
            typical = np.nan_to_num(slot.values.astype(np.float32), posinf=0, neginf=0)
            varied = typical * (1 + inputs["input"] / 4)
            inputs["input"] = np.where(typical, varied, inputs["input"])
    return inputs


def as_feeds(interface: Interface, inputs: Mapping[str, Array]) -> dict[str, Array]:
    """The export's inputs, as our back ends take them."""
    feeds: dict[str, Array] = {}
    for name, parts in interface.inputs.items():
        borders = np.cumsum([x.size for x in parts])[:-1]
        columns = np.split(inputs[name][None], borders, axis=2)
        feeds.update(zip((x.name for x in parts), columns, strict=True))
    return feeds


def overflowing(graph: Graph, interface: Interface, roots: Sequence[Tensor]) -> set[Tensor]:
    """The tensors that met NaN or a huge value on a few trial bars, inside or as an operand."""
    feeds = as_feeds(interface, trial_inputs(graph, interface, _PROBED_BARS, seed=0))
    watcher = _Watcher(np.float32, feeds, graph.saved_state(), (1, _PROBED_BARS))
    watcher.evaluate(roots, {})
    return watcher.overflowing


@dataclass
class _Watcher(OpByOp):
    overflowing: set[Tensor] = field(default_factory=set)
    _unsound: set[Tensor] = field(default_factory=set)
    _sightings: int = 0  # a loop overflows if this grows while it runs

    def apply(self, tensor: Tensor, *inputs: Any) -> Any:
        before = self._sightings
        result = super().apply(without_guard(tensor), *inputs)
        if tensor.varying and tensor.op is not Op.SCAN and not np.isfinite(result).all():
            self._sightings += 1
            result = super().apply(tensor, *inputs) if is_guarded(tensor) else result
            if not np.isfinite(result).all():
                self._unsound.add(tensor)
        if tensor.varying and tensor.op is not Op.SCAN and self._is_huge(tensor, result):
            self._unsound.add(tensor)
        if self._sightings > before or not self._unsound.isdisjoint(tensor.inputs):
            self._sightings += 1
            self.overflowing.add(tensor)
        return result

    def _is_huge(self, tensor: Tensor, result: Array) -> bool:
        if tensor.op is Op.SQRT and tensor.inputs[0] in self._unsound:
            return True  # it shrinks a large value, but not an infinite one
        return bool(np.abs(result).max(initial=0) > _HUGE)
