"""`nnw backtest`."""

from pathlib import Path
from typing import Any

import click

from nnwkit.cli._messages import echo_json
from nnwkit.cli._options import (
    FILE,
    device_option,
    expert_argument,
    json_option,
    mode_options,
    page_option,
    period_options,
    pop_model,
    pop_spelling,
    recipe_options,
    revision_option,
    seed_option,
    spelling_options,
)
from nnwkit.cli._outputs import guard_for, overwrite_option
from nnwkit.cli._progress import with_progress
from nnwkit.cli._signals import sigterm_as_ctrl_c
from nnwkit.cli._trading import drop_unset, runs_option, terms_options
from nnwkit.files.options import without_modes


@click.command()
@expert_argument
@click.argument("bars_path", metavar="BARS", type=FILE)
@recipe_options
@period_options
@runs_option
@click.option("-o", "--output", type=FILE, help="Write the deals to this .csv file.")
@page_option
@click.option("--collect", type=FILE, metavar="OUT.bd", help="Add the trajectories to this file.")
@terms_options
@overwrite_option
@mode_options
@seed_option
@device_option
@revision_option
@spelling_options
@json_option
def command(
    model_path: Path,
    bars_path: Path,
    output: Path | None,
    page: Path | None,
    overwrite: bool,
    as_json: bool,
    **options: Any,
) -> None:
    """Trade market bars on a simulated hedging account, as the recipe's expert would.

    Prices are bids, and money is in the quote currency. The expert's other nets are found beside
    MODEL.

    \b
    Examples:
      nnw backtest SoftACAct.nnw EURUSD_H1.csv --recipe SoftActorCritic --from 2024-01
      nnw backtest SoftACAct.nnw EURUSD_H1.csv --recipe SoftActorCritic --runs 100 --html test.html
      nnw backtest SoftACAct.nnw EURUSD_H1.csv --recipe SoftActorCritic --collect SoftAC.bd
    """
    from nnwkit.backtesting.api import backtest, check_trades
    from nnwkit.backtesting.deals import COLUMNS

    guard = guard_for("output", "page", "collect", overwrite=overwrite)
    if page:
        guard.check_page(page)
    drop_unset(options)
    spelling = pop_spelling(options)
    pipeline = check_trades(pop_model(model_path, options))
    with guard.table(output, "backtest", COLUMNS), sigterm_as_ctrl_c():
        result = backtest(
            pipeline,
            bars_path,
            output=output,
            keep_deals=page is not None,
            spelling=spelling,
            progress=lambda done, total: with_progress(done, "bars", len, total),
            **without_modes(options),
        )
    if page:
        result.save_html(page)
    if as_json:
        echo_json(result.as_dict())
    else:
        click.echo(result)
        if options["collect"]:
            click.echo(f"Trajectories added to {options['collect']}: {result.collected:,}.")
