"""`nnw sweep`."""

import json
from pathlib import Path
from typing import Any

import click

from nnwkit.cli._messages import respelt
from nnwkit.cli._options import (
    FILE,
    parse_layer,
    period_options,
    pop_recipe_options,
    pop_spelling,
    running_options,
)
from nnwkit.cli._outputs import guard_for, overwrite_option
from nnwkit.cli._progress import with_progress
from nnwkit.cli._signals import sigterm_as_ctrl_c
from nnwkit.cli._trading import runs_option, terms_options
from nnwkit.files.options import without_modes

_MODELS = (".nnw", ".h5", ".hdf5", ".icm", ".evd")
_HISTORIES = (".csv", ".tsv", ".txt", ".npy")


@click.command()
@click.argument(
    "paths", metavar="FILE...", nargs=-1, required=True, type=click.Path(path_type=Path)
)
@click.option("-o", "--output", type=FILE, help="The table, as .csv.  [default: stdout]")
@click.option("--second", "seconds", type=FILE, multiple=True, help="Once for each input.")
@click.option("--layer", help="Sum up this layer in place of the last.")
@click.option("--workers", type=click.IntRange(min=1), help="Processes.  [default: cores, up to 8]")
@click.option("--scheduler", metavar="ADDRESS", help="Run on this Dask cluster.")
@period_options
@click.option(
    "--period",
    "periods",
    multiple=True,
    metavar="TIME[..TIME]",
    help="A row for this period, as 2024-03 or 2024-01..2024-06; repeatable.",
)
@click.option("--backtest", is_flag=True, help="Trade as `nnw backtest` does, and rank by profit.")
@runs_option
@terms_options
@overwrite_option
@running_options
def command(
    paths: list[Path], output: Path | None, overwrite: bool, as_json: bool, **options: Any
) -> None:
    """Run every model over every history, and write a row for each pair.

    Models are told from histories by their suffix, and a folder stands for the files in it. With
    -o, a rerun computes only what is missing or has changed. Exits with 1 if any row failed.

    \b
    Examples:
      nnw sweep runs/*/SoftACAct.nnw bars/*.csv --recipe SoftActorCritic -o sweep.csv
      nnw sweep runs/*.h5 EURUSD_H1.csv --backtest --period 2023 --period 2024
      nnw sweep experts bars -o sweep.csv --scheduler tcp://HOST:8786
    """
    from nnwkit.files.outputs import is_same_file
    from nnwkit.files.table_marks import MORE, is_own_table
    from nnwkit.sweep import FIRST_COLUMNS, sweep, write_sweep

    if output and output.suffix.lower() != ".csv":
        raise click.BadParameter(f"{output}: the name must end in .csv", param_hint="-o")
    journal = output and output.with_name(f"{output.name}.journal")
    files = [file for path in paths for file in _files(path)]
    guard = guard_for("output", "paths", overwrite=overwrite)
    columns = (*FIRST_COLUMNS, MORE)
    if output and is_own_table(output, "sweep", columns):
        # A pattern may take in the last run's table.
        files = [file for file in files if not is_same_file(output, file)]
    guard.inputs += files
    models = [file for file in files if file.suffix.lower().partition("#")[0] in _MODELS]
    histories = [file for file in files if file not in models]
    if not models or not histories:
        raise click.UsageError("give at least one model (.nnw or .h5) and one history")

    given = pop_recipe_options(options)
    options |= {"spelling": pop_spelling(options), "layer": parse_layer(options["layer"])}
    with guard.table(output, "sweep", columns), sigterm_as_ctrl_c():
        rows = sweep(
            models,
            histories,
            journal=journal,
            progress=lambda done, total: with_progress(done, "runs", lambda _: 1, total),
            **without_modes(options),
            **given,
        )
        rows = [respelt(row, "error") for row in rows]
        for row in rows:
            row["notes"] = [respelt(note, "text") for note in row["notes"]]
        text = write_sweep(rows, output)
    if as_json or not output:
        click.echo(json.dumps(rows, indent=2) + "\n" if as_json else text, nl=False)
    if errors := [row["error"] for row in rows if row["status"] != "ok"]:
        click.echo(
            f"{len(errors):,} of {len(rows):,} runs failed. The first: {errors[0]}", err=True
        )
        click.get_current_context().exit(1)


def _files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    return sorted(file for file in path.iterdir() if file.suffix.lower() in _MODELS + _HISTORIES)
