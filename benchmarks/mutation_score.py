"""How many single-edit mutants of kernels `nnw fuzz --kernel` catches.

python benchmarks/mutation_score.py [--device opencl:N] [--count 40] [--large 10] [--seed 0]

Each mutant gets a fixed number of passes, so a busy machine runs the same cases as an idle one.
"""

import argparse
import tempfile
from collections import Counter
from pathlib import Path
from random import Random
from unittest import mock

from mutants import LibraryMutant, Mutant, all_mutants, library_mutants

from nnwkit.fuzz.campaign import Campaign, sandboxes
from nnwkit.fuzz.findings import Fault
from nnwkit.fuzz.search import PATIENT_SECONDS

# Edits that leave a kernel sound, by place, and why. They are shown, but not scored.
EQUIVALENT = {
    "common:38: (void)(CLK_LOCAL_MEM_FENCE);": "the next use of local memory starts with a barrier",
    "math:72: return square <= 0.125f ? fma(series * square, x, x) : (x < ZERO ? -far : far);": (
        "no float's square rounds to 0.125"
    ),
    "segments:33: const int length = CEIL_DIV(bars, SEGMENTS + SHORTEST) * SHORTEST;": (
        "segments get longer, and any multiple of SHORTEST that covers the bars is valid"
    ),
    "segments:62: const V distance = moved[c] / (length + (1 - slopes[c]));": (
        "the seams' tolerance only shrinks, so the exact walk is taken more often"
    ),
    "segments:64: if (end <= bars && !(fabs(gap) <= allowed && allowed < INFINITY))": (
        "the last segment has no gap, so at most a NaN there adds an exact walk"
    ),
    "segments:85: if (stop <= bars)": "it walks a whole last segment, whose carry nothing reads",
    "select:22: const V middle = do_maximum(low, (V)(-FLT_MAX)) + 0.5f + high * 0.5f;": (
        "the next line keeps any middle within the bounds, so only the search's length changes"
    ),
}


class CaughtError(Exception):
    """Ends a search at its first finding."""

    def __init__(self, fault: Fault) -> None:
        self.fault = fault


def first_fault(mutant: Mutant | LibraryMutant, seed: int) -> Fault | None:
    """In one pass, as of `nnw fuzz --kernel K --seed N`."""

    def stop(folder, target, case, fault):
        raise CaughtError(fault)

    with (
        tempfile.TemporaryDirectory() as folder,
        sandboxes() as pool,
        mock.patch("nnwkit.fuzz.campaign.save", stop),
        mock.patch("nnwkit.fuzz.campaign.SHRINK_SECONDS", 0),
        # Or a busy machine would have Oclgrind give up on cases.
        mock.patch("nnwkit.fuzz.search.HASTY_SECONDS", PATIENT_SECONDS),
    ):
        targets = mutant.targets(Path(folder), pool.get())
        try:
            list(Campaign(pool, seed, None, Path()).run(targets))
        except CaughtError as caught:
            return caught.fault
    return None


def judge(mutant: Mutant | LibraryMutant, seeds: range) -> tuple[str, str]:
    """The outcome, and a remark on it."""
    if mutant.place in EQUIVALENT:
        return "equivalent", EQUIVALENT[mutant.place]
    for turn, seed in enumerate(seeds, 1):
        if fault := first_fault(mutant, seed):
            if "could not build" in fault.detail:
                return "invalid", "it does not build"
            return "caught", f"{fault.check}, in pass {turn}"
    return "survived", "no finding"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="opencl:0")
    parser.add_argument("--count", type=int, default=40, help="of the edits that show at any size")
    parser.add_argument("--large", type=int, default=10, help="of each kind that needs large sizes")
    parser.add_argument("--passes", type=int, default=2, help="for each mutant")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", type=int, nargs="+", help="run just these numbers")
    arguments = parser.parse_args()

    mutants = [*all_mutants(arguments.device), *library_mutants(arguments.device)]
    Random(arguments.seed).shuffle(mutants)
    # Barriers are few, so all take part.
    mutants.sort(key=lambda mutant: mutant.rule not in ("large", "library", "barrier"))
    seeds = range(arguments.seed, arguments.seed + arguments.passes)
    left = {"large": arguments.large, "library": arguments.large, "any size": arguments.count}
    outcomes: Counter[str] = Counter()
    for number, mutant in enumerate(mutants):
        kind = mutant.rule if mutant.rule in left else "any size"
        wanted = number in arguments.only if arguments.only else left[kind] > 0
        if not wanted:
            continue
        outcome, remark = judge(mutant, seeds)
        print(f"{number:3} {outcome:10} {kind:8} {mutant.place}  ({remark})", flush=True)
        outcomes[outcome] += 1
        if outcome != "invalid":
            left[kind] -= 1
    scored = outcomes["caught"] + outcomes["survived"]
    print(f"caught {outcomes['caught']} of {scored}, beside {outcomes['equivalent']} equivalent")


if __name__ == "__main__":
    main()
