"""Makes a shader record its values.

The log is an array of four-word rows. After `HEADER_ROWS` comes a row for each invocation that is recorded,
and then each invocation's events in a stretch of its own, so recording needs no atomics and has one order only.
An invocation counts all its events, and keeps `room` of them, from the one that its row names.
"""

from functools import lru_cache
from itertools import groupby
from typing import NamedTuple

from spvdbg.case.images.model import ImageView
from spvdbg.rewrite.instrument.instrumenter import Instrumenter, body_of
from spvdbg.rewrite.instrument.texels import texel_offset
from spvdbg.spirv.analysis.flow import flow_of
from spvdbg.spirv.analysis.pointers import PointerPath, accessed, is_write
from spvdbg.spirv.builtins import invocation_index, load_builtin
from spvdbg.spirv.editor import Code
from spvdbg.spirv.module import Module
from spvdbg.spirv.reflect import laid_out_bytes, reflect
from spvdbg.trace.sites import TraceSite, watched_id

WATCHED = 0
"""The row with the workgroup to record, and whether the others are to do nothing."""
SETTINGS = 1
"""The row with `room`, the first invocation to record, how many, and the byte whose writer is sought."""
WRITER_GROUP, WRITER = 2, 3
"""The rows that a write to that byte fills: its workgroup; and its position, invocation and count of events."""
LAST_EPOCH = 4
"""The row that tells a replay after which barrier the page has nothing more."""
HEADER_ROWS = 5
START, COUNT = 0, 1
"""The columns of an invocation's row."""
TAG, LOW, HIGH, EPOCH = range(4)
"""The columns of an event. A tag is 1 more than the site's index, and an epoch counts the barriers before it."""

_WORKGROUP_SCOPE = 2
_OF_AN_OPERATION = (
    "NoContraction",
    "RelaxedPrecision",
    "FPRoundingMode",
    "SaturatedToLargestFloat8NormalConversionEXT",
)


class TracePlan(NamedTuple):
    sites: tuple[TraceSite, ...] = ()
    target: frozenset[int] = frozenset()
    """The variables of the buffer whose writer is sought."""
    replay: bool = False
    """The log comes filled by another device. Each result is recorded, and then exchanged for that device's.

    Every instruction thus gets the same operands on both sides, and no difference is carried on to the next.
    """
    images: tuple[tuple[int, ImageView], ...] = ()
    """The view that the launch gives each image's variable."""


class RecordingShader(NamedTuple):
    module: Module
    exchanged: tuple[tuple[int, int], ...]
    """In a replay: each id that now names the other device's value, with the id of the shader's own."""


@lru_cache(maxsize=16)
def recording_shader(module: Module, entry: str, binding: int, plan: TracePlan) -> RecordingShader:
    recorder = _TraceInstrumenter(module, entry, binding, plan)
    for _, group in groupby(enumerate(plan.sites, 1), lambda pair: pair[1]._replace(lane=0)):
        tags, sites = zip(*group, strict=True)
        recorder.watch(sites[0], tags)
    for position, instruction in body_of(module, entry):
        if instruction.opcode == "OpControlBarrier" and module.constant(instruction.id_at(0)) == _WORKGROUP_SCOPE:
            recorder.count_barrier(position)
        elif is_write(instruction) and (pointer := accessed(module, instruction)) and pointer.root in plan.target:
            recorder.look_for_writer(position, pointer)
    if plan.replay:
        recorder.leave_loops_after_page()
    recorder.wrap_entry()
    return RecordingShader(recorder.build(), tuple(recorder.exchanged))


class _TraceInstrumenter(Instrumenter):
    def __init__(self, module: Module, entry: str, binding: int, plan: TracePlan) -> None:
        super().__init__(module, entry, binding, lanes=4)
        self._replay, self._images = plan.replay, dict(plan.images)
        self.exchanged: list[tuple[int, int]] = []
        self._count, self._start, self._room, self._base = (self.private() for _ in range(4))
        self._epoch, self._diverged, self._sought, self._invocation = (self.private() for _ in range(4))
        self._pair = self.vector_of(self.word, 2)
        self._record = self._record_function()
        self._note_writer = self._writer_function() if plan.target else 0

    def _add(self, code: Code, first: int, second: int) -> int:
        return code.value("OpIAdd", self.word, first, second)

    def _read_row(self, code: Code, index: int) -> list[int]:
        return self.split(code, code.value("OpLoad", self.element, self.log_at(code, index)), 4)

    def _write_row(self, code: Code, index: int, *words: int) -> None:
        padded = [*words, *[self.uint(0)] * (4 - len(words))]
        code.do("OpStore", self.log_at(code, index), code.value("OpCompositeConstruct", self.element, *padded))

    def _record_function(self) -> int:
        with self.function(self._pair if self._replay else self.void, [self.word] * 3) as (function, code, event):
            count = self.load(code, self._count)
            code.do("OpStore", self._count, self._add(code, count, self.uint(1)))
            slot = code.value("OpISub", self.word, count, self.load(code, self._start))  # huge before the start
            is_kept, skipped = (
                code.value("OpULessThan", self.truth, slot, self.load(code, self._room)),
                code.new_block(),
            )
            with code.only_if(is_kept) as taken:
                row = self._add(code, self.load(code, self._base), slot)
                words = self._exchange(code, event, self._read_row(code, row)) if self._replay else []
                self._write_row(code, row, *event, self.load(code, self._epoch))
            if self._replay:
                pairs = zip(words, event[LOW:], strict=True)
                merged = [code.value("OpPhi", self.word, theirs, taken, ours, skipped) for theirs, ours in pairs]
                code.do("OpReturnValue", code.value("OpCompositeConstruct", self._pair, *merged))
        return function

    def _exchange(self, code: Code, ours: list[int], theirs: list[int]) -> list[int]:
        """Their value, until the two sides take different paths."""
        self.store_if(code, code.value("OpINotEqual", self.truth, ours[TAG], theirs[TAG]), self._diverged, self.uint(1))
        in_step = code.value("OpIEqual", self.truth, self.load(code, self._diverged), self.uint(0))
        return [code.value("OpSelect", self.word, in_step, theirs[column], ours[column]) for column in (LOW, HIGH)]

    def _writer_function(self) -> int:
        with self.function(self.void, [self.word] * 3) as (function, code, (position, offset, size)):
            distance = code.value("OpISub", self.word, self.load(code, self._sought), offset)
            with code.only_if(code.value("OpULessThan", self.truth, distance, size)):
                self._write_row(code, self.uint(WRITER_GROUP), *load_builtin(self, code, "WorkgroupId"))
                facts = position, self.load(code, self._invocation), self.load(code, self._count)
                self._write_row(code, self.uint(WRITER), *facts)
        return function

    def watch(self, site: TraceSite, tags: tuple[int, ...]) -> None:
        """One tag for each lane."""
        module, code = self.module, self._code_for(site)
        instruction, value = module.instructions[site.position], watched_id(module, site)
        if value is None:
            pointer = accessed(module, instruction) if site.kind == "address" else None
            offset = self._offset(code, pointer) if pointer else self.uint(0)
            self._call(code, tags[0], (offset, self.uint(0)))
            return
        type_, is_exchanged = module.type_of(value), self._replay and site.kind == "value"
        own = self.new_id() if is_exchanged else value
        answers = [self._call(code, *each) for each in zip(tags, self.words(code, own, type_), strict=True)]
        if is_exchanged:
            self.replace(site.position, instruction._replace(result=own))
            self.exchanged.append((value, own))
            for name in _OF_AN_OPERATION:
                if (arguments := module.decoration(value, name)) is not None:
                    self.require("OpDecorate", own, name, *arguments)
            pairs = [self.split(code, answer, 2) for answer in answers]
            self.from_words(code, [(low, high) for low, high in pairs], type_, result=value)

    def _offset(self, code: Code, pointer: PointerPath) -> int:
        if pointer.texel:
            return texel_offset(self, code, pointer.texel, self._images[pointer.root])
        return self.byte_offset(code, pointer)

    def _call(self, code: Code, tag: int, words: tuple[int, int]) -> int:
        returns = self._pair if self._replay else self.void
        return code.value("OpFunctionCall", returns, self._record, self.uint(tag), *words)

    def _code_for(self, site: TraceSite) -> Code:
        """Nothing may come between a block's phis, or between its merge instruction and its branch."""
        instructions, (_, block) = self.module.instructions, flow_of(self.module).locate(site.position)
        if site.kind != "value":
            return self.before(min(site.position, block.tail))
        if instructions[site.position].opcode != "OpPhi":
            return self.after(site.position)
        return self.after(max(at for at in range(block.start, block.end) if instructions[at].opcode == "OpPhi"))

    def count_barrier(self, position: int) -> None:
        code = self.after(position)
        code.do("OpStore", self._epoch, self._add(code, self.load(code, self._epoch), self.uint(1)))

    def look_for_writer(self, position: int, pointer: PointerPath) -> None:
        code, module = self.before(position), self.module
        if pointer.texel:
            size = self._images[pointer.root].format.texel_bytes
        else:
            size = laid_out_bytes(module, module.pointee(module.instructions[position].id_at(0)))
        offset = self._offset(code, pointer)
        code.value("OpFunctionCall", self.void, self._note_writer, self.uint(position), offset, self.uint(size))

    def leave_loops_after_page(self) -> None:
        """The rest of a long run would take far longer than the page, and nobody looks at it."""
        module = self.module
        meets_others = any(each.opcode.startswith(("OpControlBarrier", "OpGroup")) for each in module.instructions)
        exits = {merge.id_at(0) for _, merge in module.find("OpLoopMerge")}
        for position, branch in body_of(module, self.entry):
            if branch.opcode == "OpBranchConditional" and exits & {*branch.ids[1:]}:
                code = self._code_for(TraceSite(position, "operand"))
                if meets_others:  # then all leave together, and only once none has anything left to record
                    progress, end = self.load(code, self._epoch), self._read_row(code, self.uint(LAST_EPOCH))[0]
                else:
                    progress = self.load(code, self._count)
                    end = self._add(code, self.load(code, self._start), self.load(code, self._room))
                leave = self.declare(
                    "OpConstantTrue" if branch.id_at(1) in exits else "OpConstantFalse", type_id=self.truth
                )
                is_past = code.value("OpUGreaterThan", self.truth, progress, end)
                self.replace(
                    position,
                    branch.with_operand(0, code.value("OpSelect", self.truth, is_past, leave, branch.id_at(0))),
                )

    def wrap_entry(self) -> None:
        with self.new_entry() as code:
            *group, alone = self._read_row(code, self.uint(WATCHED))
            room, first, recorded, sought = self._read_row(code, self.uint(SETTINGS))
            axes = zip(group, load_builtin(self, code, "WorkgroupId"), strict=True)
            same = [code.value("OpIEqual", self.truth, *pair) for pair in axes]
            in_group = self.fold(code, "OpLogicalAnd", self.truth, same)
            invocation = invocation_index(self, code, reflect(self.module, self.entry).workgroup_size)
            code.do("OpStore", self._invocation, invocation)
            code.do("OpStore", self._sought, sought)
            rank = code.value("OpISub", self.word, invocation, first)
            watched = code.value(
                "OpLogicalAnd", self.truth, in_group, code.value("OpULessThan", self.truth, rank, recorded)
            )
            own_row = self._add(code, self.uint(HEADER_ROWS), rank)
            with code.only_if(watched):
                rows_before = [self.uint(HEADER_ROWS), recorded, code.value("OpIMul", self.word, rank, room)]
                code.do("OpStore", self._base, self.fold(code, "OpIAdd", self.word, rows_before))
                code.do("OpStore", self._room, room)
                code.do("OpStore", self._start, self._read_row(code, own_row)[START])
            all_run = code.value("OpIEqual", self.truth, alone, self.uint(0))
            with code.only_if(code.value("OpLogicalOr", self.truth, in_group, all_run)):
                self.call_shader(code)
            with code.only_if(watched):
                self._write_row(code, own_row, self.load(code, self._start), self.load(code, self._count))
