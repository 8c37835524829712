"""A TIR function: some independent statements, in one frame of loops and threads."""

import math
import re
import textwrap
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import cycle, islice
from string import Template
from typing import Literal, NamedTuple

import numpy as np

from spvdbg.case.arrays import Array
from spvdbg.hunt.programs.choosing import Chooser
from spvdbg.hunt.programs.expressions import ExpressionMaker
from spvdbg.hunt.programs.frames import FRAMES, PLAIN, PLAIN_REDUCTION, Frame
from spvdbg.hunt.programs.pipelines import TrialPipeline, random_settings
from spvdbg.hunt.programs.scalars import UNDEFINED, applied, reapplied, scalar_operator
from spvdbg.hunt.programs.terms import (
    COLUMN,
    CONSTANT,
    INPUT,
    ROW,
    SCALAR,
    SIZE,
    TABLE,
    TrialTerm,
    array_of,
    in_order,
    operators_in,
    smaller_terms,
    substituted,
)
from spvdbg.hunt.programs.values import NUMBERS, SIGNED, Number, fitted, is_float

_UNWRITTEN = 77
"""What outputs hold at first. Few results are that, so a store that is lost shows."""
_MOST_ROWS, _MOST_COLUMNS, _FEW_COLUMNS = 4, 48, 4
_STATEMENTS, _STATEMENTS_FOR_ONE_PASS = 7, 12
"""In a kernel. Where there is a device, it limits the number of buffers."""
_RUN = """
def run(compiled, arguments, device):
    given = [tvm.runtime.tensor(each, device) if isinstance(each, np.ndarray) else each for each in arguments]
    compiled["main"](*given)
    return [each.numpy() for each in given[-{outputs}:]]
"""


Statements = Literal["operators", "pairs", "compounds"]
"""One operator on loaded values, two of them, or larger expressions of values and indices."""


class _Fold(NamedTuple):
    identity: str
    combined: str
    meaning: Callable[[list[Number]], Number]
    largest_operand: int
    share_of_range: float = 0
    """If its operands may also be large: up to how much of their type's largest value."""


_REDUCERS = {
    "sum": _Fold("T.$dtype(0)", "$total + $value", sum, 2, 1 / (2 * _MOST_COLUMNS)),
    "prod": _Fold("T.$dtype(1)", "$total * $value", math.prod, 1),
    "max": _Fold('T.min_value("$dtype")', "T.max($total, $value)", max, 100, 1),
    "min": _Fold('T.max_value("$dtype")', "T.min($total, $value)", min, 100, 1),
}


@dataclass(frozen=True, eq=False)
class KernelProgram:
    statements: tuple[TrialTerm, ...]
    """The value that each stores."""
    frame: Frame
    width: int
    index_type: str
    is_dynamic: bool = False
    """The number of columns is known only when it is called."""
    reducer: str = ""
    pipeline: TrialPipeline = field(default_factory=TrialPipeline)

    @property
    def traits(self) -> frozenset[str]:
        """What it has that a fault may depend on."""
        found = [*operators_in(self.statements), *self.pipeline.traits]
        found += [] if self.frame == PLAIN else [self.frame.name]
        found += ["dynamic shape"] if self.is_dynamic else []
        return frozenset(found)

    @cached_property
    def _parameters(self) -> dict[TrialTerm, str]:
        leaves = (each for each in in_order(self.statements) if each.operator in (INPUT, TABLE, SCALAR))
        return {each: f"x{at}" for at, each in enumerate(leaves)}

    @cached_property
    def expected(self) -> list[Array]:
        """By NumPy. Raises one of UNDEFINED if a reduction is."""
        return [_reduced(each, self.reducer) if self.reducer else each.values for each in self.statements]

    @property
    def arguments(self) -> list[Array | Number]:
        given = [each.values.item(0) if each.operator == SCALAR else each.values for each in self._parameters]
        return [*given, *(np.full(each.shape, _UNWRITTEN).astype(each.dtype) for each in self.expected)]

    @property
    def source(self) -> str:
        """Python that defines `build(target)` and `run(compiled, arguments, device)`."""
        function = "\n".join(self._header()) + "\n" + textwrap.indent("\n".join(self._body()), "    ")
        build = self.pipeline.building('tvm.IRModule({"main": main})', is_graph=False)
        return "\n\n".join([f"{function}\n", build, _RUN.format(outputs=len(self.statements))])

    def _number(self, value: int) -> str:
        return f"T.int64({value})" if self.index_type == "int64" else str(value)

    @property
    def _sizes(self) -> dict[str, str]:
        rows, columns = self.statements[0].shape
        width, parts = self._number(self.width), self._number(math.ceil(columns / self.width))
        sizes = {"rows": self._number(rows), "columns": self._number(columns), "width": width, "parts": parts}
        return sizes | {"columns": "n", "parts": f"((n + {width} - 1) // {width})"} if self.is_dynamic else sizes

    def _header(self) -> Iterator[str]:
        rows, columns = self._sizes["rows"], self._sizes["columns"]
        whole = f"({rows}, {columns})"
        buffers = {
            name: (f"({self._number(each.shape[0])},)" if each.operator == TABLE else whole, each.dtype)
            for each, name in self._parameters.items()
            if each.operator != SCALAR
        }
        outputs = {
            f"out{at}": (f"({rows},)" if self.reducer else whole, each.dtype) for at, each in enumerate(self.statements)
        }
        buffers |= outputs
        scalars = {name: each.dtype for each, name in self._parameters.items() if each.operator == SCALAR}
        yield "@T.prim_func(s_tir=True)\ndef main("
        for name in (*self._parameters.values(), *outputs):
            if name in scalars:
                yield f"    {name}: T.{scalars[name]},"
            elif self.is_dynamic:
                yield f"    {name}_handle: T.handle,"
            else:
                yield f'    {name}: T.Buffer({buffers[name][0]}, "{buffers[name][1]}"),'
        yield "):"
        if self.is_dynamic:
            yield f"    n = T.{self.index_type}()"
            for name, (shape, dtype) in buffers.items():
                yield f'    {name} = T.match_buffer({name}_handle, {shape}, "{dtype}")'

    def _body(self) -> Iterator[str]:
        text, shared = textwrap.dedent(self.frame.text).strip(), self._sizes | {"index_type": self.index_type}
        if self.reducer:
            text = Template(text).safe_substitute(_REDUCERS[self.reducer]._asdict()).replace("$total", self.frame.total)
        row, column = (Template(each).substitute(shared) for each in (self.frame.row, self.frame.column))
        own = [
            {"out": f"out{at}", "held": f"held{at}", "dtype": each.dtype, "value": self._code(each, row, column)}
            for at, each in enumerate(self.statements)
        ]
        for line in text.splitlines():
            for names in own if re.search(r"\$(out|held)", line) else own[:1]:
                yield Template(line).substitute(shared | names)

    def _code(self, term: TrialTerm, row: str, column: str) -> str:
        if term.operator in (ROW, COLUMN):
            return row if term.operator == ROW else column
        if term.operator == SIZE and self.is_dynamic:
            return "n"
        if term.operator in (CONSTANT, SIZE):
            return f"T.{term.dtype}({term.exact.item(0)!r})"
        if term.operator == INPUT:
            return f"{self._parameters[term]}[{row}, {column}]"
        if term.operator in (TABLE, SCALAR):
            return self._parameters[term]
        return term.code.format(*(self._code(each, row, column) for each in term.operands))

    def parts(self, suspect: str) -> list["KernelProgram"]:
        """The statement that `suspect` is a form of, and the rest. If there is no telling which, each alone."""
        if len(self.statements) == 1:
            return []
        groups: list[tuple[TrialTerm, ...]] = [(each,) for each in self.statements]
        if stored := re.search(r"\b(?:out|held)(\d+)\[", suspect):
            at = int(stored[1])
            groups = [groups[at], self.statements[:at] + self.statements[at + 1 :]]
        return [replace(self, statements=each) for each in groups]

    def simpler(self) -> Iterator["KernelProgram"]:
        """Programs that are as well defined, and have something less."""
        if self.reducer:
            yield replace(self, frame=PLAIN, reducer="")
        if self.frame not in (PLAIN, PLAIN_REDUCTION):
            yield replace(self, frame=PLAIN_REDUCTION if self.reducer else PLAIN)
        if self.is_dynamic:
            yield replace(self, is_dynamic=False)
        yield from (replace(self, pipeline=each) for each in self.pipeline.simpler())
        for at, statement in enumerate(self.statements):
            before, after = self.statements[:at], self.statements[at + 1 :]
            if before or after:
                yield replace(self, statements=(*before, *after))
            for smaller in _smaller_statements(statement):
                program = replace(self, statements=(*before, _storable(smaller), *after))
                if program.is_defined:
                    yield program
        uses_size = any(each.operator == SIZE for each in in_order(self.statements))
        if (columns := self.statements[0].shape[1]) > _FEW_COLUMNS and not uses_size:
            for fewer in _FEW_COLUMNS, columns // 2:
                kept = self.width * max(fewer // self.width, 2) if self.frame.has_no_tail else fewer
                yield replace(self, statements=tuple(_cropped(each, kept) for each in self.statements))

    @property
    def is_defined(self) -> bool:
        with suppress(*UNDEFINED):
            return bool(self.expected)
        return False


def _smaller_statements(statement: TrialTerm) -> Iterator[TrialTerm]:
    if statement.operands and all(each.operator != TABLE for each in statement.operands):
        yield TrialTerm(INPUT, statement.values)
    yield from smaller_terms(statement)
    for part in in_order(statement.operands):
        for operand in (each for each in part.operands if each.dtype == part.dtype):
            if operand.operator not in (TABLE, CONSTANT):
                with suppress(*UNDEFINED):
                    yield substituted(statement, part, operand, reapplied)


def _cropped(statement: TrialTerm, columns: int) -> TrialTerm:
    now: dict[TrialTerm, TrialTerm] = {}
    for term in in_order([statement]):
        values = term.values if term.operator == TABLE else term.values[:, :columns].copy()
        now[term] = replace(term, values=values, operands=tuple(now[each] for each in term.operands))
    return now[statement]


def _reduced(term: TrialTerm, reducer: str) -> Array:
    rows, meaning = term.exact.tolist(), _REDUCERS[reducer].meaning
    if reducer in ("sum", "prod") and (term.dtype in SIGNED or is_float(term.dtype)):
        for row in rows:  # It may be worked out in any order.
            fitted(meaning([max(abs(each), 1) for each in row]), term.dtype)
    if term.dtype not in NUMBERS:
        raise TypeError
    return array_of([fitted(meaning(row), term.dtype) for row in rows], term.dtype, term.shape[:1])


def random_kernel(choose: Chooser, statements_of: Statements, is_for_one_pass: bool) -> KernelProgram:
    is_plain = statements_of == "pairs" and choose.chance(0.8)  # Those are many, and other kernels try the frames.
    frame = PLAIN if is_plain else choose.rarest(f"frame for {statements_of}", FRAMES)
    width, rows = choose.choice(frame.widths), choose.randint(2, _MOST_ROWS)
    columns = choose.rarest(f"columns of {frame.name}", range(2, _MOST_COLUMNS), lambda each: each % 16)
    if frame.has_no_tail:
        columns = width * max(columns // width, 2)
    index_type = choose.choice(("int32", "int64"))
    is_dynamic = frame.may_be_dynamic and choose.chance(0.25)
    make = ExpressionMaker(choose, (rows, columns), index_type, "T.vectorized" in frame.text, is_dynamic)
    program = KernelProgram((), frame, width, index_type, is_dynamic, pipeline=random_settings(choose))
    if frame.reduces:
        return _random_reduction(choose, program, make)
    kinds = {
        "operators": [make.on_data],
        "pairs": [make.paired],
        "compounds": [make.of_indices, make.nested, make.of_indices, make.with_constant, make.of_indices, make.nested],
    }[statements_of]
    count = _STATEMENTS_FOR_ONE_PASS if is_for_one_pass else _STATEMENTS
    if statements_of != "operators" and not is_for_one_pass:
        make.divides_negatives = choose.chance(0.25)
        count = count // 2 if make.divides_negatives else count
    statements = (kind() for kind in islice(cycle(kinds), 1 if frame.has_one_statement else count))
    return replace(program, statements=tuple(map(_storable, statements)))


def _storable(term: TrialTerm) -> TrialTerm:
    """TVM's SPIR-V generator stops on a store of a boolean."""
    if term.dtype != "bool":
        return term
    one, zero = (TrialTerm(CONSTANT, np.full(term.shape, each, np.int8)) for each in (1, 0))
    return applied(scalar_operator("select", ["bool", "int8", "int8"], "int8"), [term, one, zero])


def _random_reduction(choose: Chooser, empty: KernelProgram, make: ExpressionMaker) -> KernelProgram:
    reducer = choose.rarest(f"reducer of {empty.frame.name}", list(_REDUCERS))
    largest, share = _REDUCERS[reducer].largest_operand, _REDUCERS[reducer].share_of_range

    def operand(dtype: str) -> TrialTerm:
        is_large = share and choose.chance(0.5)
        return make.large_to_reduce(dtype, share) if is_large else make.to_reduce(dtype, -largest, largest)

    while True:
        dtypes = [choose.rarest(f"type of {reducer}", NUMBERS)] if empty.frame.has_one_statement else NUMBERS
        statements = map(operand, dtypes)
        defined = tuple(each for each in statements if replace(empty, statements=(each,), reducer=reducer).is_defined)
        if defined:
            return replace(empty, statements=defined, reducer=reducer)
