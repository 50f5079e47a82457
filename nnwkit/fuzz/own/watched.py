"""A queue whose memory starts poisoned, with guard bands around every buffer."""

import dataclasses
import time
from collections.abc import Callable, Iterator

import numpy as np
import pyopencl as cl

from nnwkit.fuzz.backwards import BACKWARDS
from nnwkit.fuzz.ball import Array
from nnwkit.kernels.devices import device_named
from nnwkit.kernels.executable import Executable
from nnwkit.kernels.queue import Queue
from nnwkit.kernels.target import Target, cpu_target, gpu_target, target_for
from nnwkit.runtime.backends.opencl.backend import OpenClProgram

GUARD_FLOATS = 2048  # a multiple of any device's alignment
# A read whose value is dropped shows in no result, so it leaves a mark in a guard band.
_MARK = -GUARD_FLOATS // 2
_IN_RANGE = f"""\
int in_range(int index, int length, volatile global int *tables) {{
    if (index < 0 || index >= length)
        tables[{_MARK}] = 0;
    return index;
}}
#define IN_RANGE(index, length) in_range(index, length, (volatile global int *)tables)
"""


def tuned_for(device: cl.Device, variant: str, units: int) -> Target:
    """`native`, or any device's tuning: `cpu` with a vector width, or `gpu` with a group size."""
    if variant == "native":
        return target_for(device)
    kind, size = variant[:3], int(variant[3:])
    if kind == "cpu":
        # A tiny cache makes small graphs run in parts, as large ones do.
        return dataclasses.replace(cpu_target(size, min(units, 4)), cache=32 * size)
    return gpu_target(units, size).within(device.max_work_group_size)


class WatchedQueue(Queue):
    def __init__(self, device: str, variant: str, units: int, poison: float, apart: bool) -> None:
        """Unless buffers are kept `apart`, they share memory as in a real run."""
        real = device_named(device)
        target = dataclasses.replace(tuned_for(real, variant, units), guard_band=64 if apart else 0)
        super().__init__(real, target)
        self.shares_memory = False  # so that inputs are copied between guard bands too
        self.poison = np.float32(poison)
        self._wholes: dict[cl.Buffer, tuple[cl.Buffer, int]] = {}
        self.backwards = False
        self.on_built: Callable[[float], object] = lambda seconds: None

    def check_indexes(self) -> None:
        self.target = dataclasses.replace(self.target, checks_indexes=True)

    def build(self, source: str) -> cl.Program:
        start = time.monotonic()
        if self.target.checks_indexes:
            source = _IN_RANGE + source
        program = super().build(BACKWARDS + source if self.backwards else source)
        self.on_built(time.monotonic() - start)
        return program

    def allocate(self, floats: int) -> cl.Buffer:
        usable = super().allocate(floats).size
        whole = cl.Buffer(self.context, cl.mem_flags.READ_WRITE, usable + 8 * GUARD_FLOATS)
        self.write(whole, np.full(whole.size // 4, self.poison)).wait()
        part = whole.get_sub_region(4 * GUARD_FLOATS, usable)
        self._wholes[part] = (whole, floats)
        return part

    def _written(self, memory: cl.Buffer) -> Array:
        """Which floats are no longer poison, guard bands included."""
        whole, _ = self._wholes[memory]
        contents = np.empty(whole.size // 4, np.uint32)
        self.read(whole, contents).wait()
        return np.asarray(contents != self.poison.view(np.uint32))

    def left_a_range(self, program: OpenClProgram) -> bool:
        """Whether a loop's index did, since `check_indexes`."""
        tables = (runner.executable.tables for runner in program.runners.values())
        return any(self._written(x)[GUARD_FLOATS + _MARK] for x in tables)

    def stray_writes(self, program: OpenClProgram, rows: int) -> Iterator[str]:
        """`rows` is the most bars that any run had, over all streams."""
        outputs = {f"output {at}": rows * x.size for at, x in enumerate(program.outputs)}
        for runner in program.runners.values():
            for name, memory in runner.executable.memory.items():
                written, floats = self._written(memory), self._wholes[memory][1]
                inside = written[GUARD_FLOATS:][: min(floats, outputs.get(name, floats))]
                self._clear_buffers(inside, runner.executable, name)
                if written.any():
                    yield f"writes float {written.argmax() - GUARD_FLOATS} of {name!r}"

    def _clear_buffers(self, written: Array, executable: Executable, region: str) -> None:
        layout = executable.plan.layout
        if region not in layout.sizes:
            written[:] = False
            return
        copies = written.reshape(-1, layout.sizes[region])
        for buffer, (home, start) in layout.places.items():
            if home == region:
                size = buffer.size * (executable.plan.target.lanes if buffer.lanes else 1)
                copies[:, start : start + size] = False
