"""Planning a sweep, resuming it from its journal, and writing its table."""

import csv
import hashlib
import io
import json
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from itertools import zip_longest
from pathlib import Path
from types import NoneType
from typing import Any

from nnwkit.backtesting.terms import TERMS, pop_terms
from nnwkit.converters.market.account import check_account
from nnwkit.converters.market.period import Moment
from nnwkit.converters.market.recipe import Recipe, load_recipe
from nnwkit.converters.tables.source import Source
from nnwkit.converters.tables.writing import inert
from nnwkit.files.options import MODES, OPENING_OPTIONS
from nnwkit.format.arguments import PATH, check_count, check_flag, check_path, check_type
from nnwkit.format.atomic import make_folder_for, replacing
from nnwkit.format.errors import Error, about_file
from nnwkit.format.notes import (
    Note,
    before_long_work,
    gathering,
    inform,
    report,
    warnings_in,
)
from nnwkit.sweep.periods import Row, Span, labelled, ranked
from nnwkit.sweep.task import Outcome, Task, stamp
from nnwkit.sweep.workers import on_dask, on_local_cores

Done = tuple[Task, Outcome]

FIRST_COLUMNS = ("model", "input", "status")

_MOST_WORKERS = 8  # by default; each holds a model and a device
_OPENING = (*OPENING_OPTIONS, *MODES)
_PLAIN_RUN = ("account", "layer")
_TRADING = ("runs", *TERMS)
_RUNNING = (*_PLAIN_RUN, *_TRADING, "spelling", "device", "seed", *MODES)
_JOURNAL_START = b'{"nnwkit_sweep": 1}\n'
_ROWS_VERSION = 3  # rises when a column changes its meaning, so that no older row is resumed


def sweep(
    models: Sequence[Source],
    histories: Sequence[Source],
    *,
    seconds: Sequence[Source] = (),
    start: Moment = None,
    end: Moment = None,
    periods: Sequence[Span] = (),
    backtest: bool = False,
    journal: Source | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    progress: Callable[[Iterator[Done], int], Iterable[Done]] = lambda done, total: done,
    **options: Any,
) -> list[Row]:
    """A row for each model on each history and period.

    One that fails has the `status` "error". Each row has its run's `notes`, as dicts.

    Args:
        models, histories: files' names.
        seconds: a second input for each history.
        start, end: the one period, as for `Pipeline.run`.
        periods: several, each as "2024-03", "2024-01..2024-06" or a pair (start, end).
        backtest: trade on a simulated account, and rank the models by profit, the best first.
        journal: a file that keeps finished rows. Those for the same files and options are not
            computed again.
        workers: how many processes. By default, one for each core, up to 8.
        scheduler: the address of a Dask cluster to run on.
        progress: wraps the runs as they finish, and is given their count.
        options: those of `load_pipeline` and of `Pipeline.run` or `nnwkit.backtest`.
    """
    models, histories = _listed("models", models), _listed("histories", histories)
    seconds = _listed("seconds", seconds)
    check_type("journal", journal, (*PATH, NoneType), "a file's name")
    check_type("scheduler", scheduler, str | None, "an address")
    check_type("progress", progress, Callable, "a function")
    if workers is not None:
        check_count("workers", workers)
    if seconds and len(seconds) != len(histories):
        raise Error(f"give `seconds` for each of the {len(histories)} inputs, in their order")
    check_flag("backtest", backtest)
    spans = labelled(periods, start, end)
    opening, running = _split(options)
    _check_fits(running, bool(backtest), bool(seconds))
    shared = partial(
        Task,
        sweep=os.urandom(8).hex(),
        opening=opening,
        running=running,
        listed=bool(periods),
        backtest=bool(backtest),
    )
    planned = [
        (model, history, label, shared(_whole(model), _whole(history), second, period=period))
        for model in models
        for history, second in zip_longest(histories, map(_whole, seconds))
        for label, period in spans.items()
    ]
    release = stamp(__file__)  # another installation may compute otherwise
    keys = {task: _key(task, release) for *_, task in planned}
    rows = _resumed(Path(journal)) if journal else {}
    tasks = [task for task, key in keys.items() if key not in rows]
    cores = min(os.cpu_count() or 1, _MOST_WORKERS)
    done = on_dask(tasks, scheduler) if scheduler else on_local_cores(tasks, workers or cores)
    with ExitStack() as stack:
        stack.enter_context(gathering())
        if resumed := [rows[key] for key in keys.values() if key in rows]:
            inform(f"{len(resumed):,} of {len(keys):,} rows were done already", str(journal))
            report(warnings_in(Note.from_dict(x) for row in resumed for x in row["notes"]))
        if journal:
            make_folder_for(Path(journal))
            stack.enter_context(about_file(journal))
            log = stack.enter_context(Path(journal).open("ab", buffering=0))
            log.write(b"" if log.tell() else _JOURNAL_START)
        for task, outcome in progress(done, len(tasks)):
            row = rows[keys[task]] = outcome.row | {"notes": [x.as_dict() for x in outcome.notes]}
            if journal and row["status"] == "ok":
                entry = {"key": keys[task], "stamps": outcome.stamps, "row": row}
                log.write(f"\n{json.dumps(entry)}".encode())
            report(outcome.notes)
            before_long_work()
    table = [_headed(model, history, label, rows[keys[x]]) for model, history, label, x in planned]
    return ranked(table) if backtest else table


def _headed(model: Source, history: Source, label: str, row: Row) -> Row:
    first = {"model": os.fspath(model), "input": os.fspath(history), "status": row["status"]}
    return first | ({"period": label} if label else {}) | row


def write_sweep(rows: Sequence[Row], path: Source | None = None) -> str:
    """The table without its notes as CSV, which is also written to `path` if there is one."""
    check_type("rows", rows, list | tuple, "the list that `sweep` gives")
    check_type("path", path, (*PATH, NoneType), "a file's name")
    for row in rows:
        check_type("rows", row, Mapping, "dicts")
    found = dict.fromkeys(name for row in rows for name in row)
    names = [*(name for name in found if name not in ("error", "notes")), "error"]
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(map(inert, names))
    for cells in (map(row.get, names) for row in rows):
        writer.writerow(inert(cell) if isinstance(cell, str) else cell for cell in cells)
    if path is not None:
        with replacing(path) as scratch:
            # Without the mark, a spreadsheet misreads names that are not ASCII.
            encoding = "utf-8" if text.getvalue().isascii() else "utf-8-sig"
            scratch.write_text(text.getvalue(), encoding, "replace", newline="")
    return text.getvalue()


def _listed(name: str, paths: Iterable[Source]) -> list[Source]:
    if isinstance(paths, PATH):
        raise Error(f"`{name}` must be a list of files' names, such as [{os.fspath(paths)!r}]")
    check_type(name, paths, Iterable, "a list of files' names")
    listed = list(paths)
    for path in listed:
        check_type(name, path, PATH, "files' names")
    return listed


def _whole(path: Source) -> str:
    check_path("path", path)
    return os.fspath(Path(path).absolute())


def _split(options: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    if unknown := options.keys() - {*_OPENING, *_RUNNING}:
        raise Error(f"sweep() has no option {min(unknown)!r}")
    given = {name: value for name, value in options.items() if value is not None}
    if "recipe" in given:
        given["recipe"] = load_recipe(given["recipe"])
    if isinstance(given.get("account", {}), Mapping):
        check_account(given.get("account", {}))
    else:  # only names are sent to the workers
        given["account"] = _whole(given["account"])
    check_type("files", given.get("files", {}), Mapping, "a dict such as {'encoder': 'Enc.nnw'}")
    given["files"] = {name: _whole(path) for name, path in given.get("files", {}).items()}
    opening, running = (
        {x: given[x] for x in names if x in given} for names in (_OPENING, _RUNNING)
    )
    return opening, running


def _check_fits(running: Mapping[str, Any], backtest: bool, has_seconds: bool) -> None:
    """An option that would have no effect must not be dropped in silence."""
    if not backtest:
        if idle := [name for name in _TRADING if name in running]:
            raise Error(f"`{idle[0]}` needs `backtest`")
        return
    idle = [name for name in _PLAIN_RUN if name in running] + ["seconds"] * has_seconds
    if idle:
        raise Error(f"`{idle[0]}` does not go with `backtest`, which keeps an account of its own")
    pop_terms(dict(running))  # so that a bad term fails here, and not in every worker


def _key(task: Task, release: list[int]) -> str:
    def plain(value: object) -> object:
        return value.settings if isinstance(value, Recipe) else repr(value)

    files = [task.model, task.history, task.second]
    options = [task.opening, task.running, task.period, task.listed, task.backtest]
    what = [_ROWS_VERSION, release, *files, *options]
    return hashlib.sha256(json.dumps(what, default=plain).encode()).hexdigest()


def _resumed(journal: Path) -> dict[str, Row]:
    """The rows whose files have not changed. A line that a crash cut short is done again."""
    rows = {}
    with about_file(journal):
        data = journal.read_bytes() if journal.exists() else b""
    if data and not data.startswith(_JOURNAL_START):
        raise Error(f"{journal}: this is not a sweep's journal; move it away")
    for line in data.splitlines():
        with suppress(ValueError, KeyError):
            entry = json.loads(line)
            if all(stamp(path) == known for path, known in entry["stamps"].items()):
                rows[entry["key"]] = entry["row"]
    return rows
