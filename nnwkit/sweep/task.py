"""One model over one history, summed up in a row. This runs in a worker."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from nnwkit.converters.market.period import WHOLE, Period
from nnwkit.converters.tables.source import Rows, spell_time
from nnwkit.converters.tables.writing import default_names
from nnwkit.files.model import file_of
from nnwkit.files.options import without_modes
from nnwkit.format.errors import Error
from nnwkit.format.network import Network
from nnwkit.format.notes import (
    Note,
    gathering,
    report,
)
from nnwkit.pipeline import Pipeline
from nnwkit.run.jobs import RunSummary, open_model, start_job
from nnwkit.sweep.periods import reworded

SUMMED_OUTPUTS = 16


@dataclass(frozen=True)
class Task:
    """Its paths are absolute, since a worker has its own folder."""

    model: str
    history: str
    second: str | None
    sweep: str  # differs between sweeps, so that a lasting worker reads the model again
    opening: Mapping[str, Any] = field(compare=False)  # for `open_model`
    running: Mapping[str, Any] = field(compare=False)  # for `start_job`, or for `backtest`
    period: Period = WHOLE
    listed: bool = False  # whether the period is one of the sweep's `periods`
    backtest: bool = False


@dataclass(frozen=True)
class Outcome:
    row: dict[str, Any]
    stamps: dict[str, list[int]] = field(default_factory=dict)  # of the files that it read
    notes: list[Note] = field(default_factory=list)

    @classmethod
    def failed(cls, reason: str) -> "Outcome":
        return cls({"status": "error", "error": reason})


def stamp(path: str) -> list[int]:
    """What changes when a file does."""
    try:
        status = file_of(path).stat()
    except OSError:
        return []
    return [status.st_size, status.st_mtime_ns]


def perform(task: Task) -> Outcome:
    """Its notes go back with the outcome, so that the user reads each once."""
    worded = reworded if task.listed else str
    with gathering(pass_on=False) as notes:
        try:
            outcome = _perform(task)
        except Error as error:
            outcome = Outcome.failed(worded(str(error)))
        except MemoryError:
            outcome = Outcome.failed("the worker ran out of memory")
    return replace(outcome, notes=[replace(note, text=worded(note.text)) for note in notes])


def _perform(task: Task) -> Outcome:
    model, stamps, notes = _opened(Task(task.model, "", None, task.sweep, task.opening, {}))
    report(notes)
    files = (task.history, task.second, task.running.get("account"))
    stamps = stamps | {path: stamp(path) for path in files if isinstance(path, str)}
    options = {"start": task.period.first, "end": task.period.last, **task.running}
    if task.backtest:
        return Outcome({"status": "ok"} | _traded(model, task.history, options), stamps)
    job = start_job(model, task.history, second=task.second, **options)
    extent, statistics = _summed(job.pieces, job.names)
    return Outcome({"status": "ok"} | extent | _found(job.summary) | statistics, stamps)


def _traded(model: Pipeline | Network, history: str, options: dict[str, Any]) -> dict[str, Any]:
    from nnwkit.backtesting.api import backtest, check_trades

    result = backtest(check_trades(model), history, keep_deals=False, **without_modes(options))
    return result.as_row()


def _found(summary: RunSummary) -> dict[str, int]:
    far = {"far_inputs": round(summary.far.deviations)} if summary.far else {}
    sampled = {f"sampled_{name}": count for name, count in (summary.sampled_trades or {}).items()}
    return far | (summary.trades or {}) | sampled


@lru_cache(maxsize=1)
def _opened(task: Task) -> tuple[Pipeline | Network, dict[str, list[int]], list[Note]]:
    before = {task.model: stamp(task.model)}
    with gathering() as notes:
        model = open_model(task.model, **task.opening)
    networks = model.networks.values() if isinstance(model, Pipeline) else ()
    paths = [os.fspath(Path(network.source).absolute()) for network in networks]
    return model, {path: stamp(path) for path in paths} | before, notes


def _summed(
    pieces: Iterable[Rows], names: list[str] | None
) -> tuple[dict[str, Any], dict[str, float]]:
    """The bars that ran, and the first outputs' mean and deviation where all are finite."""
    bars = 0
    parts, times = [], []
    for rows in pieces:
        bars += len(rows)
        sound = rows.values[np.isfinite(rows.values).all(axis=1), :SUMMED_OUTPUTS].astype(float)
        if len(sound):
            parts.append((len(sound), sound.mean(axis=0), sound.var(axis=0)))
        if rows.times is not None:
            times += [spell_time(rows.times[0]), spell_time(rows.times[-1])]
    span = {"first": times[0], "last": times[-1]} if times else {}
    extent = {"bars": bars, **span, "not_finite": bars - sum(count for count, _, _ in parts)}
    statistics = {}
    if parts:
        counts, means, variances = map(np.array, zip(*parts, strict=True))
        mean = np.average(means, 0, counts)
        deviation = np.sqrt(np.average(variances + (means - mean) ** 2, 0, counts))
        names = names or default_names(len(mean))
        for name, centre, spread in zip(names, mean, deviation, strict=False):
            statistics[f"{name}_mean"] = float(f"{centre:.7g}")
            statistics[f"{name}_sd"] = float(f"{spread:.7g}")
    return extent, statistics
