"""Which line of a shader's GLSL each instruction became."""

import re
from bisect import bisect_left
from collections.abc import Iterator
from itertools import islice

from spvdbg.spirv.analysis.flow import flow_of
from spvdbg.spirv.editor import Editor
from spvdbg.spirv.glsl.convert import cross
from spvdbg.spirv.glsl.repair import repair
from spvdbg.spirv.instruction import quote
from spvdbg.spirv.module import Module

_LINE_DIRECTIVE = re.compile(r"\s*#line (\d+)")
_DECLARATION = re.compile(r"\s*(?!return )\w+ \w+;")


class SourceMap:
    """Each instruction gets an OpLine that holds its position, which spirv-cross passes on as a #line."""

    def __init__(self, module: Module, entry: str) -> None:
        self._module = module
        self._in_for = dict(_for_statements(module))
        self.lines: list[str] = []
        self._statements: list[tuple[int, int]] = []
        origin = 0
        for line in cross(self._marked(), entry, "--emit-line-directives").rstrip().split("\n"):
            if directive := _LINE_DIRECTIVE.match(line):
                origin = int(directive[1])
            elif "GL_GOOGLE_cpp_style_line_directive" not in line:
                if line.strip(" {}") and not _DECLARATION.fullmatch(line):
                    self._statements.append((origin, len(self.lines)))
                self.lines.append(line)
        self._statements.sort()

    def lines_of(self, position: int) -> list[int]:
        """Indices into `lines`."""
        if position < self._module.body_start or self._module.instructions[position].opcode == "OpVariable":
            return self._mentions(position)
        if position in self._in_for:
            entered = self._in_for[position]
            loops = (each for each in self._statements if re.match(r"\s*(for|while|do)\b", self.lines[each[1]]))
            return [index for _, index in islice((each for each in loops if each[0] >= entered), 1)]
        # An expression is written out in the first statement that follows it.
        first = bisect_left(self._statements, (position, 0))
        return [index for _, index in self._statements[first : first + 1]]

    def _mentions(self, position: int) -> list[int]:
        instruction = self._module.instructions[position]
        subject = instruction.result or next(iter(instruction.ids), 0)
        name = re.escape(self._module.names.get(subject) or f"_{subject}")
        return [index for index, text in enumerate(self.lines) if re.search(rf"(?<![\w.]){name}\b", text)][:3]

    def _marked(self) -> Module:
        module, editor = self._module, Editor(self._module)
        file = editor.declare("OpString", quote("positions"), fresh=True)
        for function in flow_of(module).functions.values():
            for block in function.blocks.values():
                for position, each in module.semantic(block.start + 1, block.tail + 1):
                    if position not in self._in_for and each.opcode not in ("OpPhi", "OpVariable"):
                        editor.before(position).do("OpLine", file, str(position), "0")
        repair(editor)
        return editor.build()


def _for_statements(module: Module) -> Iterator[tuple[int, int]]:
    """The positions that a `for (...)` is made of, where an OpLine would spoil it; each with the branch into it."""
    for function in flow_of(module).functions.values():
        for header in function.blocks.values():
            if header.merge and header.is_loop_header and function.predecessors[header.label]:
                entered = min(function.blocks[label].end for label in function.predecessors[header.label])
                test = header.successors if len(header.successors) == 1 else ()
                for label in (header.label, header.merge.id_at(1), *test):
                    block = function.blocks.get(label, header)
                    yield from ((position, entered) for position in range(block.start, block.end + 1))
