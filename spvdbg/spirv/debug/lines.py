"""Which line of the author's source each instruction comes from."""

from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property, lru_cache
from pathlib import PureWindowsPath
from typing import NamedTuple

from spvdbg.errors import MalformedModule, SpvdbgError
from spvdbg.spirv.analysis.flow import Function, flow_of
from spvdbg.spirv.debug.files import numbered_texts
from spvdbg.spirv.debug.records import records_of, string_of
from spvdbg.spirv.instruction import Instruction
from spvdbg.spirv.module import Module

_DEEPEST_CALLS = 64
_MOST_FILES_LISTED = 10
_SOURCE_ARGUMENT = {"DebugFunction": 2, "DebugLexicalBlock": 0, "DebugLexicalBlockDiscriminator": 0}


class SourceLine(NamedTuple):
    file: str
    """As the compiler was given it."""
    line: int
    text: str
    """Without its indentation. Empty if the shader doesn't hold it."""

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


class SourceLines:
    """From OpLine or DebugLine, and the text in OpSource or DebugSource. False for a shader that has no lines."""

    def __init__(self, module: Module) -> None:
        self._module = module
        self._records = records_of(module)
        self._lines: dict[int, SourceLine] = {}
        self._inlined_at: dict[int, Instruction] = {}
        self._function_at: dict[int, int] = {}
        if any(module.find("OpLine")) or any(self._records.find("DebugLine")):
            self._read_functions()
            self._read_declarations()

    def __bool__(self) -> bool:
        return bool(self._lines)

    def at(self, position: int) -> SourceLine | None:
        """For a variable, that is where it is declared."""
        return self._lines.get(position)

    def of(self, positions: Iterable[int | None]) -> tuple[SourceLine, ...]:
        """The lines of those that have one, each once, in the order given."""
        return tuple(dict.fromkeys(self._lines[each] for each in positions if each is not None and each in self._lines))

    def inlined_at(self, position: int) -> tuple[SourceLine, ...]:
        """The calls that an instruction was inlined through, innermost first."""
        calls = []
        record = self._inlined_at.get(position)
        for _ in range(_DEEPEST_CALLS):
            if record is None or self._records.kind(record) != "DebugInlinedAt":
                break
            scope = self._records.argument(record, 1)
            index = _SOURCE_ARGUMENT.get(self._records.kind(scope) or "") if scope else None
            if scope and index is not None:
                calls.append(self._line_in(self._records.argument(scope, index), self._records.number(record, 0)))
            record = self._records.argument(record, 2)
        return tuple(filter(None, calls))

    def callers(self, position: int) -> tuple[SourceLine, ...]:
        """The same, and then on outwards for as long as a function is called from one place only."""
        calls = list(self.inlined_at(position))
        for _ in range(_DEEPEST_CALLS):
            sites = self._calls_of.get(self._function_at.get(position, 0), [])
            if len(sites) != 1 or sites[0] not in self._lines:
                break
            position = sites[0]
            calls += [self._lines[position], *self.inlined_at(position)]
        return tuple(calls)

    @cached_property
    def _calls_of(self) -> dict[int, list[int]]:
        found: dict[int, list[int]] = defaultdict(list)
        for position, each in self._module.find("OpFunctionCall"):
            found[each.id_at(0)].append(position)
        return found

    def positions_on(self, file: str, line: int) -> list[int]:
        """The instructions of a line, in the module's order. Debug information itself is not among them."""
        return self._positions.get((file, line), [])

    def numbers_with_code(self, file: str) -> list[int]:
        return sorted(line for each, line in self._positions if each == file)

    @cached_property
    def files(self) -> tuple[str, ...]:
        """Those that instructions come from."""
        return tuple(dict.fromkeys(file for file, _ in self._positions))

    def file_called(self, name: str) -> str:
        """The one of `files` that a user means by the end of its path."""
        if name in self.files:
            return name
        parts = PureWindowsPath(name).parts  # which takes both kinds of slash
        found = [each for each in self.files if parts and PureWindowsPath(each).parts[-len(parts) :] == parts]
        if len(found) != 1:
            listed = ", ".join((found or self.files)[:_MOST_FILES_LISTED])
            raise SpvdbgError(f"The shader has {'several files' if found else 'no file'} {name}. Name one of: {listed}")
        return found[0]

    @cached_property
    def texts(self) -> dict[str, dict[int, str]]:
        """Each file whose text the shader holds: its lines by number, with their indentation."""
        return numbered_texts(self._module)

    @cached_property
    def _positions(self) -> dict[tuple[str, int], list[int]]:
        found: dict[tuple[str, int], list[int]] = defaultdict(list)
        for position, each in sorted(self._lines.items()):
            found[each.file, each.line].append(position)
        return dict(found)

    def _read_functions(self) -> None:
        try:
            functions = flow_of(self._module).functions
        except MalformedModule:
            return  # lint says what is wrong with it, without lines
        for function in functions.values():
            self._read_function(function)

    def _read_function(self, function: Function) -> None:
        at_end: dict[int, SourceLine | None] = {}
        for block in function.blocks.values():
            # A line ends with its block. But some compilers don't repeat it in the blocks of `a ? b : c`.
            before = {at_end.get(label) for label in function.predecessors[block.label]}
            line = before.pop() if len(before) == 1 else None
            call = None
            start = max(function.start - 1, 0) if block is function.entry else block.start
            for position in range(start, block.end + 1):
                each = self._module.instructions[position]
                kind = self._records.kind(each)
                if each.opcode in ("OpLine", "OpNoLine") or kind in ("DebugLine", "DebugNoLine"):
                    line = self._stated_by(each)
                elif kind in ("DebugScope", "DebugNoScope"):
                    call = self._records.argument(each, 1)
                elif line and kind is None and each.opcode not in ("OpLabel", "OpVariable"):
                    self._lines[position], self._function_at[position] = line, function.id
                    if call:
                        self._inlined_at[position] = call
            at_end[block.label] = line

    def _read_declarations(self) -> None:
        records, module = self._records, self._module
        declared = [
            (module.instructions[position + 1], self._stated_by(each))
            for position, each in module.find("OpLine")
            if position + 1 < module.body_start
        ]
        for _, each in records.find("DebugGlobalVariable", "DebugDeclare"):
            is_global = records.kind(each) == "DebugGlobalVariable"
            about = each if is_global else records.argument(each, 0)
            if about and (variable := records.argument(each, 7 if is_global else 1)):
                declared.append((variable, self._line_in(records.argument(about, 2), records.number(about, 3))))
        for variable, line in declared:
            if line and variable.opcode == "OpVariable" and variable.result is not None:
                self._lines[module.positions[variable.result]] = line

    def _stated_by(self, instruction: Instruction) -> SourceLine | None:
        if instruction.opcode == "OpLine":
            file = string_of(self._records.definition(instruction.id_at(0)))
            return self._line(file, int(instruction.literal_at(1)))
        return self._line_in(self._records.argument(instruction, 0), self._records.number(instruction, 1))

    def _line_in(self, source: Instruction | None, number: int | None) -> SourceLine | None:
        is_source = source and self._records.kind(source) == "DebugSource"
        return self._line(self._records.string(source, 0), number) if source and is_source else None

    def _line(self, file: str | None, number: int | None) -> SourceLine | None:
        """Line 0 is what compilers give to code of their own."""
        if file is None or not number:
            return None
        return SourceLine(file, number, self._stripped.get((file, number), ""))

    @cached_property
    def _stripped(self) -> dict[tuple[str, int], str]:
        return {(file, number): text.strip() for file, lines in self.texts.items() for number, text in lines.items()}


@lru_cache(maxsize=64)
def lines_of(module: Module) -> SourceLines:
    return SourceLines(module)
