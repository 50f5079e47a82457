"""Chooses each stage's loops and tiles, and specializes its kernel."""

import math

import numpy as np

from nnwkit.kernels.addressing import Tables, even_run
from nnwkit.kernels.function import Function, literal
from nnwkit.kernels.matmul import matmul_function
from nnwkit.kernels.stages import (
    Extent,
    FromRows,
    Gather,
    Index,
    Map,
    Matmul,
    Rank,
    Recur,
    Reduce,
    Scatter,
    Select,
    Slot,
    Stage,
    ToRows,
    accesses_of,
    carry,
    map_accesses,
    slope,
)
from nnwkit.kernels.target import Target
from nnwkit.kernels.tuning import ceil_div, formula_cost, split_k

_ABREAST = 8  # positions of a segmented scan in one work-group: 32 bytes, which are loaded as one
_SEGMENTS_GROUP = 512  # work-items, so that two groups fit a multiprocessor
_SHORTEST_SEGMENT = 32  # bars
_MOST_SEGMENTED_CARRIES = 4  # each takes local memory, and two passes


class Generator:
    def __init__(self, target: Target, extent: Extent) -> None:
        self.target, self.extent, self.tables = target, extent, Tables()

    def function(self, stage: Stage, in_loop: bool) -> Function:
        match stage:
            case Map():
                return self._map(stage)
            case Reduce() | Select():
                return self._reduce(stage, in_loop)
            case Rank():
                return self._rank(stage)
            case Gather() | Scatter():
                return self._indexed(stage)
            case Recur():
                return self._recur(stage)
            case Matmul():
                return matmul_function(stage, self.target, self.extent, self.tables, in_loop)
            case FromRows() | ToRows():
                return self._transpose(stage)
        raise NotImplementedError(type(stage))

    def _elements(self, kernel: str, stage: Stage) -> Function:
        """Split the elements into `outer` x `inner`, so that `inner` needs no table."""
        values = stage.values()
        count = len(stage.stores[0][0].index)
        edges = (
            access.index.reshape(len(access.index), -1)[:, 0] for access in accesses_of(values)
        )
        inner = math.gcd(count, *(even_run(edge) for edge in edges if edge.size > 1))
        if not stage.lanes and 2 * inner < self.target.width:
            inner = count

        def arrange(index: Index) -> Index:
            split = (count // inner, inner) if len(index) > 1 else (1, 1)
            return index.reshape(*split, -1)

        loops = ("outer", "inner", "step")
        function = Function(
            kernel, self.target, self.tables, stage.lanes, loops, arrange, ("inner", inner)
        )
        function.items = count // inner * ceil_div(inner, function.span)
        function.work = function.items * formula_cost(values)
        function.define(INNER=inner, VECTORS=ceil_div(inner, function.span))
        return function

    def _map(self, stage: Map) -> Function:
        function = self._elements("map", stage)
        vectors = ceil_div(function.across[1], function.span)
        longest_on_gpu = 4 if stage.lanes else 1
        run = min(vectors, 256 if self.target.is_cpu else longest_on_gpu)
        function.items = function.items // vectors * ceil_div(vectors, run)
        function.define(RUN=run, COMPUTE=function.statements(stage.stores))
        return function

    def _reduce(self, stage: Reduce | Select, in_loop: bool) -> Function:
        function = self._elements("reduce" if isinstance(stage, Reduce) else "select", stage)
        function.work *= stage.steps
        function.define(
            STEPS=stage.steps,
            READ_TERM=function.statements(assignments=[("term", stage.term)]),
            FINISH=function.statements(stage.stores),
        )
        if isinstance(stage, Select):
            function.work *= 12
            function.define(RANK=stage.rank)
        else:
            splits = split_k(function, stage.steps, self.extent, in_loop)
            start = "0" if stage.function == "add" else "-INFINITY"
            chains = 4 if stage.steps >= 16 * splits else 1
            function.define(COMBINE=f"do_{stage.function}", START=start, CHAINS=chains)
        return function

    def _rank(self, stage: Rank) -> Function:
        function, ranks = self._elements("rank", stage), stage.stores[0][0].index.shape[1]
        function.work *= 3 * stage.steps * ranks
        function.define(
            STEPS=stage.steps,
            RANKS=ranks,
            READ_TERM=function.statements(assignments=[("term", stage.term)]),
            FINISH=function.statements(stage.stores),
        )
        return function

    def _indexed(self, stage: Gather | Scatter) -> Function:
        if isinstance(stage, Gather):
            function, table = self._elements("gather", stage), stage.table
            read = function.statements(assignments=[("row", stage.row)])
            function.define(FINISH=function.statements(stage.stores))
        else:
            function, ((table, term),) = self._elements("scatter", stage), stage.stores
            read = function.statements(assignments=[("row", stage.row), ("term", term)])
            function.define(STEPS=stage.steps)
            function.work *= stage.steps + stage.length
        function.work *= self.target.width
        function.define(
            READ=read,
            FIRST_ROW=function.lane_address(table, written=isinstance(stage, Scatter)),
            ROWS=stage.length,
            ROW_STRIDE=stage.stride * (self.target.lanes if table.buffer.lanes else 1),
        )
        return function

    def _recur(self, stage: Recur) -> Function:
        slopes = self._slopes_for_segments(stage)
        function = self._elements("segments" if slopes else "recur", stage)
        function.over_bars = "" if stage.steps else "step"
        results = [value for _, value in stage.stores]
        inputs = {access: Slot(f"input[{at}]") for at, access in enumerate(accesses_of(results))}
        results = map_accesses(results, inputs.__getitem__)
        stores = [(place, x) for (place, _), x in zip(stage.stores, results, strict=True)]
        names = [carry(position).name for position in range(len(stores))]
        next_carries = list(zip(names, results, strict=True))
        function.define(
            POSITIONS=function.items,
            CARRIES=len(stores),
            INPUTS=max(len(inputs), 1),
            START=function.statements(assignments=list(zip(names, stage.initial, strict=True))),
            FETCH=function.statements(assignments=[(x.name, at) for at, x in inputs.items()]),
            ADVANCE=function.statements(stores, next_carries),
        )
        function.work *= stage.steps or self.extent.bars
        if slopes:
            function.define(PREDICT=function.statements(assignments=next_carries))
            self._in_segments(function, slopes)
        else:
            self._in_chains(function, stage, max(len(inputs), 1))
        return function

    def _in_chains(self, function: Function, stage: Recur, inputs: int) -> None:
        positions = function.items
        if self.target.is_cpu:
            most_chains = max(8 // len(stage.stores), 1)
            chains = ceil_div(positions, ceil_div(positions, most_chains))  # evenly filled
            ahead = 1
        else:
            chains = 1
            ahead = 4 if stage.lanes else 16
        function.items = ceil_div(positions, chains)
        function.define(CHAINS=chains, AHEAD=ceil_div(ahead, inputs), STEPS=stage.steps or "bars")

    def _in_segments(self, function: Function, slopes: list[float]) -> None:
        group = function.together = min(self.target.single_group_size, _SEGMENTS_GROUP)
        function.shared = len(slopes) * group + _ABREAST
        function.items = ceil_div(function.items, _ABREAST) * group
        function.define(
            ABREAST=_ABREAST,
            SEGMENTS=group // _ABREAST,
            SHORTEST=_SHORTEST_SEGMENT,
            SLOPES=", ".join(map(literal, slopes)),
        )

    def _slopes_for_segments(self, stage: Recur) -> list[float] | None:
        """Those of a scan over many bars whose carries all fade, as a running mean does."""
        wide = self.target.single_group_size >= 4 * _ABREAST
        if len(stage.stores) > _MOST_SEGMENTED_CARRIES:
            return None
        if stage.steps or not wide or self.extent.bars <= 8 * _SHORTEST_SEGMENT:
            return None
        slopes = [slope(value, carry(at)) for at, (_, value) in enumerate(stage.stores)]
        return slopes if all(0 <= np.float32(x) < 1 for x in slopes) else None

    def _transpose(self, stage: FromRows | ToRows) -> Function:
        kernel = "to_rows" if isinstance(stage, ToRows) else "from_rows"
        function = Function(kernel, self.target, self.tables, True, ("stack", "column"), np.asarray)
        rows, bars = stage.rows, self.extent.bars
        start = function.pointer(rows.buffer, rows.offset, written=isinstance(stage, ToRows))
        if isinstance(stage, ToRows):
            columns = stage.columns
            function.define(READ_VALUE=function.statements(assignments=[("value", stage.value)]))
        else:
            columns = stage.stores[0][0].index.shape[1]
            function.define(FINISH=function.statements(stage.stores))
        row = f"bar * {rows.bar_stride}"
        if self.extent.streams > 1:
            row = f"bar / {bars} * {rows.stream_stride} + bar % {bars} * {rows.bar_stride}"
        spacings = (rows.offset, rows.stream_stride, rows.bar_stride)
        tiles = 1 if self.target.is_cpu else min(columns, 8)
        function.items = self.extent.stacks * ceil_div(columns, tiles * self.target.width)
        function.work = 4 * self.extent.stacks * columns
        function.define(
            COLUMNS=columns,
            TILES=tiles,
            IN_FOURS=int(not self.target.is_cpu and math.gcd(columns, *spacings) % 4 == 0),
            ALL_BARS=f"(bars * {self.extent.streams})",
            ROW=f"({start} + {row})",
        )
        return function
