"""`nnw convert`."""

import dataclasses
from pathlib import Path
from typing import Any

import click

from nnwkit.cli._messages import echo_json
from nnwkit.cli._options import (
    FILE,
    json_option,
    mode_options,
    parse_layer,
    pop_recipe_options,
    recipe_options,
    revision_option,
)
from nnwkit.cli._outputs import echo_terminal_folder, guard_for, overwrite_option
from nnwkit.files.options import without_modes


@click.command()
@click.argument("source", metavar="SRC", type=click.Path(path_type=Path))
@click.argument("destination", metavar="DST", type=FILE)
@click.option("--strip", is_flag=True, help="Drop the optimizer's state.")
@click.option("--to-revision", metavar="NAME", help="Rewrite for another snapshot, if exact.")
@click.option(
    "--target",
    type=click.Choice(["mt5", "plain"]),
    help="Export ONNX for MetaTrader 5, or in standard operators alone, as OpenVINO needs.",
)
@click.option(
    "--output", "outputs", metavar="LAYER", multiple=True, help="One more ONNX output; repeatable."
)
@mode_options
@recipe_options
@revision_option
@click.option("--layout", metavar="A-G", help="The layout of a .bd file, if it is ambiguous.")
@overwrite_option
@json_option
def command(
    source: Path,
    destination: Path,
    outputs: tuple[str, ...],
    overwrite: bool,
    as_json: bool,
    **options: Any,
) -> None:
    """Convert between .nnw and .h5, or export to .onnx. DST's suffix names the format.

    An .h5 file records the revision and --positional, so that later commands need neither. With
    --recipe it holds all of an expert's nets. A .bd file is copied without its cut trajectories.

    \b
    Examples:
      nnw convert Act.nnw Act.h5 --revision 2024-07 --positional 0 --strip
      nnw convert Act.nnw Act.onnx --target mt5
      nnw convert Enc.nnw Enc-2026.nnw --to-revision 2026
      nnw convert agent.icm#forward forward.nnw
      nnw convert SoftACAct.nnw expert.h5 --recipe SoftActorCritic
    """
    from nnwkit.files.converting import convert

    guard = guard_for("destination", overwrite=overwrite)
    opening = pop_recipe_options(options)
    rest = without_modes(options)
    layers = [parse_layer(layer) for layer in outputs]
    report = convert(source, destination, guard, outputs=layers, **opening, **rest)
    size = destination.stat().st_size
    if as_json:
        written = {"file": str(destination), "bytes": size}
        echo_json(dataclasses.asdict(report) if report else written, indent=None)
    else:
        click.echo(report or f"{destination}: {size:,} bytes")
    echo_terminal_folder([destination])
