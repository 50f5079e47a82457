"""One stage as an OpenCL C function: a kernel from `cl/`, and the macros that specialize it."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from nnwkit.kernels.addressing import Tables, address, stride_along
from nnwkit.kernels.stages import Access, Buffer, Formula, Index, Slot, Store, Value, parts_of
from nnwkit.kernels.target import Target


@dataclass(frozen=True)
class Pointer:
    buffer: Buffer
    offset: int  # in floats
    shift: str
    written: bool


@dataclass
class Function:
    """It is called for a range of its `items`, which are independent."""

    kernel: str
    target: Target
    tables: Tables
    lanes: bool
    loops: tuple[str, ...]  # the variables that the kernel has in scope
    arrange: Callable[[Index], Index]  # from the stage's loops to these
    across: tuple[str, int] = ("", 0)  # on plain arrays, the loop that vectors span, and its length
    items: int = 0
    work: int = 0  # roughly, in vector operations
    shared: int = 0  # floats of local memory, beyond one for each work-item
    together: int = 0  # the size of the work-groups that it needs, if its items work together
    over_bars: str = ""  # a loop that runs over all `bars`, though an `Access` lists only two
    macros: dict[str, object] = field(default_factory=dict)
    pointers: list[Pointer] = field(default_factory=list)

    @property
    def span(self) -> int:
        """How many elements one vector covers."""
        return 1 if self.lanes else self.target.width

    def define(self, **macros: object) -> None:
        self.macros |= macros

    def pointer(self, buffer: Buffer, offset: int, shift: str = "", written: bool = False) -> str:
        pointer = Pointer(buffer, offset, shift, written)
        if pointer not in self.pointers:
            self.pointers.append(pointer)
        return f"p{self.pointers.index(pointer)}"

    def _locate(self, access: Access, written: bool) -> tuple[Callable[..., str], int | None]:
        """The pointer expression, by loop variables to replace, and its stride `across`."""
        index = self.arrange(access.index)
        index = index * self.target.lanes if access.buffer.lanes else index
        base = self.pointer(access.buffer, int(index.flat[0]), access.shift, written)
        offset = address(index, self.loops, self.tables)
        stride = stride_along(index, self.loops.index(self.across[0])) if self.span > 1 else 0

        def place(**moved: str) -> str:
            indexes = {name: moved.get(name, name) for name in self.loops}
            if self.target.checks_indexes:
                lengths = dict(zip(self.loops, index.shape, strict=True)) | {self.over_bars: "bars"}
                indexes = {name: f"IN_RANGE({x}, {lengths[name]})" for name, x in indexes.items()}
            return f"{base} + ({offset.format(**indexes)})"

        return place, stride

    def load(self, access: Access) -> str:
        place, stride = self._locate(access, written=False)
        if access.buffer.lanes:
            return f"LANES_AT({place()})"
        if stride == 0:
            return f"(V)(*({place()}))"
        name, length = self.across
        if stride == 1:
            # The caller's memory may end where its numbers do.
            exact = access.buffer.name and length % self.span
            return f"load_first({place()}, {length} - {name})" if exact else f"LOAD({place()})"
        places = (
            place(**{name: f"min({name} + {min(lane, length - 1)}, {length - 1})"})
            for lane in range(self.span)
        )
        return f"(V)({', '.join(f'*({element})' for element in places)})"

    def lane_address(self, access: Access, written: bool) -> str:
        """That of one float of a vector, by the kernel's variable `lane`."""
        place, _ = self._locate(access, written)
        if self.span == 1:
            return f"({place()} + lane)" if access.buffer.lanes else f"({place()})"
        name, length = self.across
        return f"({place(**{name: f'min({name} + lane, {length - 1})'})})"

    def _store(self, access: Access, value: str) -> str:
        place, stride = self._locate(access, written=True)
        if self.span == 1:
            return f"LANES_AT({place()}) = {value};"
        name, length = self.across
        count = f"min({length} - {name}, WIDTH)" if length % self.span else "WIDTH"
        if stride == 1:
            return f"store_first({place()}, {value}, {count});"
        return f"SCATTER({place(**{name: f'({name} + lane)'})}, {value}, {count});"

    def statements(
        self, stores: Sequence[Store] = (), assignments: Sequence[tuple[str, Value]] = ()
    ) -> str:
        """A block that computes all the values, and then puts each in its place."""
        values = [value for _, value in (*stores, *assignments)]
        names: dict[int, str] = {}
        lines: dict[str, str] = {}  # expression -> its temporary
        for part in parts_of(values):
            if isinstance(part, Formula):
                arguments = ", ".join(names[id(argument)] for argument in part.arguments)
                text = f"do_{part.function}({arguments})"
                if not self.target.is_cpu and (divisor := _constant_divisor(part)):
                    text = f"do_div_by_number({arguments}, {literal(1 / divisor)})"
            elif isinstance(part, Access):
                text = self.load(part)
            else:
                text = part.name if isinstance(part, Slot) else f"(V)({literal(part)})"
            names[id(part)] = lines.setdefault(text, f"t{len(lines)}")
        code = [f"const V {name} = {text};" for text, name in lines.items()]
        code += [self._store(access, names[id(value)]) for access, value in stores]
        code += [f"{name} = {names[id(value)]};" for name, value in assignments]
        return "{ \\\n    " + " \\\n    ".join(code) + " }"

    def text(self, name: str, kernel_source: str, inlined: bool) -> str:
        attributes = "INLINE" if inlined else "__attribute__((noinline))"
        parameters = "".join(
            f"{self._pointer_type(pointer)}p{position}, "
            for position, pointer in enumerate(self.pointers)
        )
        macros = {"STAGE": f"{attributes} void {name}({parameters}STAGE_TAIL)", "SPAN": self.span}
        macros |= self.macros
        defines = "".join(f"#define {macro} {value}\n" for macro, value in macros.items())
        return defines + kernel_source + "".join(f"#undef {macro}\n" for macro in macros)

    def _pointer_type(self, pointer: Pointer) -> str:
        aliases = [other for other in self.pointers if other.buffer is pointer.buffer]
        restrict = len(aliases) == 1 or not any(alias.written for alias in aliases)
        pointee = "float" if pointer.written else "const float"
        return f"global {pointee} *restrict " if restrict else f"global {pointee} *"


def _constant_divisor(formula: Formula) -> float | None:
    """One whose reciprocal neither overflows nor underflows."""
    divisor = formula.arguments[-1]
    divides = formula.function == "div"
    return divisor if divides and isinstance(divisor, float) and 1 <= divisor < 1e9 else None


def literal(number: float) -> str:
    if math.isnan(number):
        return "NAN"
    if math.isinf(number):
        return "INFINITY" if number > 0 else "-INFINITY"
    return f"{np.format_float_scientific(np.float32(number), trim='0')}f"
