"""`nnw doctor`."""

import dataclasses
from pathlib import Path
from typing import Any

import click

from nnwkit.cli._messages import echo_json, with_flags
from nnwkit.cli._options import (
    FILE,
    expert_argument,
    page_option,
    pop_model,
    pop_spelling,
    running_options,
)
from nnwkit.cli._outputs import guard_for, overwrite_option
from nnwkit.cli._progress import with_progress
from nnwkit.files.options import without_modes


@click.command()
@expert_argument
@click.argument("input_path", metavar="[INPUT]", type=FILE, required=False)
@click.option("--second", type=FILE, help="The second input, a row per bar.")
@page_option
@click.option(
    "--bars", type=click.IntRange(min=2), default=1000, show_default=True, help="Bars to examine."
)
@overwrite_option
@running_options
def command(
    model_path: Path,
    input_path: Path | None,
    page: Path | None,
    overwrite: bool,
    as_json: bool,
    **options: Any,
) -> None:
    """Find out why a net always gives the same action. Exits with 1 if it finds a fault.

    INPUT is as for `nnw run`. Without it, the net is tried on made-up inputs.

    \b
    Examples:
      nnw doctor Act.nnw
      nnw doctor SoftACAct.nnw EURUSD_H1.csv --recipe SoftActorCritic --html report.html
    """
    from nnwkit.doctor import diagnose
    from nnwkit.pipeline import Pipeline

    if page:
        guard_for("page", overwrite=overwrite).check_page(page)
    spelling = pop_spelling(options)
    model = pop_model(model_path, options)
    del options["noise"]  # both the means and the draws are examined
    if isinstance(model, Pipeline):
        options = without_modes(options)
    diagnosis = diagnose(
        model,
        input_path,
        spelling=spelling,
        progress=lambda spans: with_progress(spans, "pieces", lambda _: 1, len(spans)),
        **options,
    )
    diagnosis.findings[:] = [
        dataclasses.replace(x, message=with_flags(x.message), advice=with_flags(x.advice))
        for x in diagnosis.findings
    ]
    if page:
        diagnosis.save_html(page)
    if as_json:
        echo_json(diagnosis.as_dict())
    else:
        click.echo(diagnosis)
    if not diagnosis.healthy:
        click.get_current_context().exit(1)
