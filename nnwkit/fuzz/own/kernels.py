"""A generated kernel against the float64 reference."""

import traceback
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from nnwkit.fuzz import simulator
from nnwkit.fuzz.ball import HUGE, Array, Ball, distance, mismatch, outside
from nnwkit.fuzz.choices import EXTREME, Case, Choices, SkipError, cases_of, flavoured, sweeps_of
from nnwkit.fuzz.findings import Fault, Target
from nnwkit.fuzz.own.bounds import bounded
from nnwkit.fuzz.own.graphs import DRAWERS, GPU_TUNINGS, Sketch
from nnwkit.fuzz.sandbox import BUILD_SECONDS, set_time_limit, time_limit
from nnwkit.runtime.backends.backend import Program
from nnwkit.runtime.backends.reference import needs_all_bars
from nnwkit.runtime.ir.tensor import Tensor, ordered

if TYPE_CHECKING:
    from hypothesis.strategies import SearchStrategy

# A compile costs more than all of these, so every program meets them all.
FLAVOURS = ("whole", "plain", "negative", "sparse", "large", "small", "constant", *EXTREME)
# In a tensor over all bars, so that a case stays quick.
MOST_ELEMENTS, SIMULATED_ELEMENTS = 150_000, 2_000
POISONS = {"a number": 1e6 + 0.5, "NaN": np.nan}


@dataclass(frozen=True)
class OwnTarget(Target):
    def examine(self, case: Case, patience: float) -> list[Fault]:
        self.check_case(case)
        try:
            for fault in self.faults(case, patience):
                if fault.symptom not in self.known:
                    return [fault]
        except SkipError:
            raise
        except Exception as error:
            if self.simulated:
                raise SkipError("Oclgrind cannot run it") from None
            place = traceback.extract_tb(error.__traceback__)[-1]
            detail = f"{type(error).__name__}: {error}, in {place.name}, line {place.lineno}"
            return [Fault("error", detail)]
        return []

    @abstractmethod
    def check_case(self, case: Case) -> object:
        """Raise an `Error` if a saved case is damaged."""

    @abstractmethod
    def faults(self, case: Case, patience: float) -> Iterator[Fault]: ...


@dataclass(frozen=True)
class Setup:
    sketch: Sketch
    outputs: list[Tensor]
    variant: str
    units: int
    poison: float
    apart: bool
    backwards: bool
    checks_indexes: bool
    optimised: bool
    random: np.random.Generator

    def values(self, flavour: str) -> tuple[dict[str, Array], Array]:
        """Feeds, and a state to start from."""
        sketch, draw = self.sketch, partial(flavoured, self.random, flavour)
        feeds = {x.name: draw((sketch.streams, sketch.bars, *x.shape)) for x in sketch.inputs}
        return feeds, draw((sketch.streams, sketch.state_size))


@dataclass(frozen=True)
class GeneratedKernel(OwnTarget):
    @property
    def quota(self) -> int:
        return 5 if self.simulated else 10

    def cases(self) -> "SearchStrategy[Case]":
        return cases_of(self.draw, large=not self.simulated)

    def sweeps(self) -> "list[SearchStrategy[Case]]":
        """Under a CPU's tuning and under a GPU's, since their loops differ."""
        _, tunings = DRAWERS[self.name]
        for_gpu = [x for x in tunings if x in GPU_TUNINGS]
        others = [x for x in tunings if x not in GPU_TUNINGS]
        draws = [partial(self._draw_all_loops, kind) for kind in (for_gpu, others) if kind]
        return [sweep for draw in draws for sweep in sweeps_of(draw)]

    def _draw_all_loops(self, tunings: Sequence[str], choices: Choices) -> Setup:
        """Beside a size of 1, the compiler would merge the large size's loop with another."""
        choices.least_size = 2
        return self.draw(choices, tunings)

    def draw(self, choices: Choices, among: Sequence[str] = ()) -> Setup:
        draw_graph, tunings = DRAWERS[self.name]
        variant = choices.pick("tuning", among or tunings)
        sketch = Sketch(choices, SIMULATED_ELEMENTS if self.simulated else MOST_ELEMENTS)
        units = choices.pick("units", (1, 2, 3, 40))
        outputs = draw_graph(sketch)
        poison = POISONS[choices.pick("poison", list(POISONS))]
        apart = choices.pick("guard_bands", (True, True, False))
        in_groups = variant in GPU_TUNINGS and choices.offers("backwards")
        backwards = in_groups and choices.pick("backwards", (True, True, False))
        # Not always, because it changes what the driver's optimiser makes of a kernel.
        checks_indexes = choices.offers("checks_indexes") and choices.flag("checks_indexes")
        optimised = True
        if self.simulated and choices.offers("optimised"):
            optimised = choices.pick("optimised", (True, False))
        return Setup(
            sketch,
            outputs,
            variant,
            units,
            poison,
            apart,
            backwards,
            checks_indexes,
            optimised,
            choices.random,
        )

    def check_case(self, case: Case) -> Setup:
        return self.draw(Choices(case))

    def faults(self, case: Case, patience: float) -> Iterator[Fault]:
        if self.device == "numpy":
            raise SkipError("there is no OpenCL device")
        from nnwkit.fuzz.own.watched import WatchedQueue
        from nnwkit.kernels.target import target_for
        from nnwkit.runtime.backends.opencl.backend import OpenClBackend

        setup = self.check_case(case)
        if self.simulated:
            yield from _simulate(setup, patience)
            return
        queue = WatchedQueue(self.device, setup.variant, setup.units, setup.poison, setup.apart)
        queue.backwards = setup.backwards
        if setup.checks_indexes:
            queue.check_indexes()
        if queue.target.is_cpu and not target_for(queue.device).is_cpu:
            # One work-item would run for seconds, and NVIDIA's driver has died on such code.
            raise SkipError("a GPU is never given a CPU's tuning")
        # Some drivers finish compiling at the first launch, in time like that of the build.
        # PoCL is not held to that: with barriers it can take a hundred times as long.
        if not queue.device.platform.name.startswith("Portable"):
            queue.on_built = lambda seconds: set_time_limit(patience * (1.5 + 4 * seconds))
        program = OpenClBackend(queue).compile(setup.outputs)
        names = [*(f"output{at}" for at in range(len(setup.outputs))), "state"]
        for flavour in FLAVOURS[:3] if setup.sketch.finite_only else FLAVOURS:
            feeds, state = setup.values(flavour)
            runs = []
            for _ in range(2):
                with time_limit(patience if program.runners else BUILD_SECONDS):
                    runs.append([*program.run(feeds, advanced := state.copy()), advanced])
            outputs, next_state = bounded(setup.outputs, feeds, state)
            results = _with_slack([*outputs, next_state], setup.sketch.slack)
            for name, first, second, wanted in zip(names, *runs, results, strict=True):
                if (wrong := outside(first, wanted)).any():
                    detail = f"on {flavour} values, {mismatch(name, first, wanted, wrong)}"
                    missed = (first[wrong] == queue.poison).all()
                    yield Fault("missing-write" if missed else "reference", detail)
                if distance(first, second).any():
                    yield Fault("repeat", f"on {flavour} values, {name} differs between two runs")
        yield from _look_ahead(setup, program, patience)
        if queue.left_a_range(program):
            yield Fault("bounds", "an operand is indexed outside its shape")
        for stray in queue.stray_writes(program, setup.sketch.streams * setup.sketch.bars):
            yield Fault("stray-write", stray)


def _look_ahead(setup: Setup, program: Program, patience: float) -> Iterator[Fault]:
    """Bars share vectors, yet a NaN in the last must not move an earlier result by one bit."""
    sketch = setup.sketch
    if sketch.bars == 1 or sketch.slack or needs_all_bars(ordered(setup.outputs)):
        return
    feeds, state = setup.values("plain")
    spoilt = {name: x.copy() for name, x in feeds.items()}
    for x in spoilt.values():
        x[:, -1] = np.nan
    with time_limit(2 * patience):
        before, after = (program.run(x, state.copy()) for x in (feeds, spoilt))
    for at, output in enumerate(setup.outputs):
        if output.varying and distance(before[at], after[at])[:, :-1].any():
            yield Fault("look-ahead", f"a NaN in the last bar changes output{at} of an earlier one")


def _with_slack(results: list[Ball], share: float) -> list[Ball]:
    """Widened by a share of the largest value. Near overflow, the order of sums decides."""
    if not share:
        return results
    largest = max(np.abs(x.value[np.isfinite(x.value)]).max(initial=0) for x in results)
    return [x.widened(share * largest if largest < HUGE else np.inf) for x in results]


def _simulate(setup: Setup, patience: float) -> list[Fault]:
    """Races, and reads outside a buffer whose values are thrown away, show in no result."""
    from nnwkit.fuzz.own.watched import tuned_for
    from nnwkit.kernels.devices import device_named
    from nnwkit.kernels.queue import Queue
    from nnwkit.runtime.backends.opencl.backend import OpenClBackend

    if setup.sketch.elements > 2 * SIMULATED_ELEMENTS:
        raise SkipError("its cases are too large to simulate")
    simulator.set_optimised(setup.optimised)
    device = device_named("opencl")
    backend = OpenClBackend(Queue(device, tuned_for(device, setup.variant, setup.units)))
    program = backend.compile(setup.outputs)
    for flavour in ("plain", "non-finite"):  # NaN has paths of its own, with their own barriers
        with time_limit(4 * patience):
            program.run(*setup.values(flavour))
    return simulator.complaints()
