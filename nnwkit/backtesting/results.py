"""What a backtest found."""

import dataclasses
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nnwkit.backtesting.broker import Broker
from nnwkit.backtesting.simulation import Curves
from nnwkit.backtesting.terms import Terms
from nnwkit.backtesting.timing import SIGNIFICANT
from nnwkit.converters.market.timed import Series
from nnwkit.converters.tables.source import Source, Times, spell_time
from nnwkit.format.arguments import check_path
from nnwkit.format.atomic import replacing
from nnwkit.format.notes import Note
from nnwkit.format.wording import counted

MONEY_DIGITS = 8  # enough for any currency, and too few to show binary rounding
_TABLE_DIGITS = 4


@dataclass(frozen=True)
class Outcome:
    """One account at the end. A trade is a deal that closes, and its result is after all costs."""

    profit: float
    max_drawdown: float  # of the equity, from a peak
    profit_factor: float | None  # None if no trade lost
    win_rate: float | None  # None if there was no trade
    trades: int
    lots: float  # opened in all
    both_exits: int  # bars that held a position's stop-loss and its take-profit
    stop_outs: int
    refused_for_margin: int  # orders
    refused_for_stops: int

    @classmethod
    def of(cls, broker: Broker, balance: float, lot_step: float) -> "Outcome":
        counts = broker.counts
        return cls(
            profit=round(broker.equity - balance, MONEY_DIGITS),
            max_drawdown=round(broker.drawdown, MONEY_DIGITS),
            profit_factor=counts.won / counts.lost if counts.lost else None,
            win_rate=counts.wins / counts.trades if counts.trades else None,
            trades=counts.trades,
            lots=round(counts.steps_opened * lot_step, MONEY_DIGITS),
            both_exits=counts.both_exits,
            stop_outs=counts.stop_outs,
            refused_for_margin=counts.without_margin,
            refused_for_stops=counts.invalid_stops,
        )


def mean_of(outcomes: list[Outcome], name: str, digits: int = MONEY_DIGITS) -> float | None:
    """Over those that have one."""
    values = [value for x in outcomes if (value := getattr(x, name)) is not None]
    return round(fmean(values), digits) if values else None


@dataclass(repr=False)
class Backtest:
    """Run k, counted from 0, has the seed `seed + k`."""

    model: str
    history: str
    terms: Terms  # with the balance and the point that were used
    seed: int
    device: str
    runs: list[Outcome]
    random: list[Outcome]  # the first runs' actions, at other times
    buy_and_hold: Outcome  # of the volume that the runs held on average
    timing: float  # see `timing_score`
    times: Times  # of the bars that it traded on
    prices: Series  # their opening bids, and the last close
    equity: Curves
    deals: NDArray[np.void] | None  # the first run's, as records, if they were kept
    collected: int = 0  # trajectories
    notes: list[Note] = field(default_factory=list)

    @property
    def profit(self) -> float:
        """The runs' mean."""
        return mean_of(self.runs, "profit") or 0.0

    @property
    def profitable_runs(self) -> int:
        return sum(run.profit > 0 for run in self.runs)

    @property
    def claims_skill(self) -> bool:
        random = mean_of(self.random, "profit") or 0.0
        return self.timing >= SIGNIFICANT and self.profit > max(random, 0)

    @property
    def summary(self) -> str:
        return (
            f"{counted(len(self.times), 'bar')} of {Path(self.history).name}, from "
            f"{spell_time(self.times[0])} to {spell_time(self.times[-1])}, with a balance of "
            f"{self.terms.balance:,.2f} in the quote currency."
        )

    @property
    def verdict(self) -> str:
        if not any(run.trades for run in self.runs):
            if any(run.refused_for_margin or run.refused_for_stops for run in self.runs):
                return "It made no trade, because all its orders were refused."
            return "It made no trade. `nnw doctor` can tell why."
        timing = f"its timing scores {self.timing:.1f}, where chance seldom reaches {SIGNIFICANT:g}"
        if self.claims_skill:
            return (
                f"The profit is unlikely to be chance: {timing}. That holds only if these bars "
                "played no part in training the model or in choosing it."
            )
        if self.timing >= SIGNIFICANT:
            return f"It does not beat both its costs and the random policy, although {timing}."
        if self.profit > 0:
            return f"The profit may be chance: {timing}."
        return f"It made no profit, and {timing}."

    @property
    def _extent(self) -> dict[str, Any]:
        first, last = spell_time(self.times[0]), spell_time(self.times[-1])
        return {"bars": len(self.times), "first": first, "last": last}

    def as_row(self) -> dict[str, Any]:
        """Of a sweep's table, with the runs' means."""
        names = ("profit", "max_drawdown", "profit_factor", "win_rate", "trades")
        return {
            **self._extent,
            **{name: mean_of(self.runs, name, _TABLE_DIGITS) for name in names},
            "profitable_runs": self.profitable_runs,
            "random_profit": mean_of(self.random, "profit", _TABLE_DIGITS),
            "buy_and_hold_profit": self.buy_and_hold.profit,
            "timing": round(self.timing, 2),
        }

    def as_dict(self) -> dict[str, Any]:
        return {
            "model": self.model,
            "input": self.history,
            **self._extent,
            "terms": dataclasses.asdict(self.terms),
            "device": self.device,
            "runs": [vars(x) | {"seed": self.seed + k} for k, x in enumerate(self.runs)],
            "random": [vars(x) for x in self.random],
            "buy_and_hold": vars(self.buy_and_hold),
            "timing": self.timing,
            "claims_skill": self.claims_skill,
            "verdict": self.verdict,
            "collected": self.collected,
        }

    def save_html(self, path: Source) -> None:
        from nnwkit.backtesting.page import page

        check_path("path", path)
        with replacing(path) as scratch:
            scratch.write_text(page(self), "utf-8", "replace")

    def __repr__(self) -> str:
        from nnwkit.backtesting.report import text

        return text(self)
