"""A backtest in words and a table."""

from collections.abc import Iterator

from nnwkit.backtesting.results import Backtest, Outcome, mean_of
from nnwkit.format.wording import columns, counted

HEADER = ("", "profit", "drawdown", "profit factor", "win rate", "trades", "lots")

_FORMATS = {
    "profit": ",.2f",
    "max_drawdown": ",.2f",
    "profit_factor": ".2f",
    "win_rate": ".0%",
    "trades": ",.0f",
    "lots": ",.2f",
}
_EVENTS = {
    "both_exits": "Bars that held both a stop-loss and its take-profit, where the stop won",
    "stop_outs": "Positions closed by a stop-out",
    "refused_for_margin": "Orders refused for lack of margin",
    "refused_for_stops": "Orders refused for a stop inside the spread or at a price below 0",
}


def text(result: Backtest) -> str:
    table = columns([HEADER, *rows(result)], right=range(1, len(HEADER)))
    return "\n".join([result.summary, "", table, "", *remarks(result), result.verdict])


def rows(result: Backtest) -> Iterator[list[str]]:
    runs = sorted(result.runs, key=lambda run: run.profit)
    yield _row("model", runs)
    if len(runs) > 1:
        yield _row("  best run", runs[-1:])
        yield _row("  median run", [runs[(len(runs) - 1) // 2]])
        yield _row("  worst run", runs[:1])
    yield _row("random policy", result.random)
    yield _row("buy and hold", [result.buy_and_hold])


def remarks(result: Backtest) -> Iterator[str]:
    several = len(result.runs) > 1
    if several:
        yield f"{result.profitable_runs:,} of {counted(len(result.runs), 'run')} made a profit."
    for name, words in _EVENTS.items():
        if count := sum(getattr(run, name) for run in result.runs):
            yield f"{words}: {count:,}{' in all runs' if several else ''}."


def _row(label: str, outcomes: list[Outcome]) -> list[str]:
    means = [(mean_of(outcomes, name), spec) for name, spec in _FORMATS.items()]
    label += f", mean of {len(outcomes):,}" if len(outcomes) > 1 else ""
    return [label, *("-" if mean is None else format(mean, spec) for mean, spec in means)]
