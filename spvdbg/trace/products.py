"""Records the operands and the results of cooperative matrix multiplications, and checks their arithmetic."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from spvdbg.case.arrays import Array, float_limits, is_float, numpy_dtype
from spvdbg.case.buffers import Buffer
from spvdbg.case.model import Case
from spvdbg.devices.device import Device
from spvdbg.rewrite.instrument.instrumenter import Instrumenter, body_of
from spvdbg.rewrite.instrument.launching import check_room_for_log, unused_name
from spvdbg.spirv.builtins import builtin_variables, workgroup_index
from spvdbg.spirv.editor import Code
from spvdbg.spirv.instruction import Instruction
from spvdbg.spirv.module import Module
from spvdbg.spirv.reflect import unflattened
from spvdbg.spirv.synchronisation import Scope
from spvdbg.spirv.types import TileShape, Type
from spvdbg.trace.result import Step, Trace

_LOG_WORDS = 1 << 23
_MOST_WORKGROUPS, _MOST_TURNS = 16, 8
_FLAG_WORDS = 4  # They keep the matrices aligned.
_SMALLEST_SUBGROUP = 4


def _tile(type_: Type) -> TileShape:
    assert type_.tile
    return type_.tile


def _row_words(type_: Type) -> int:
    return -(-_tile(type_).columns * type_.element.packed_bytes // 16) * 4


def _types(module: Module, product: Instruction) -> list[Type]:
    return [module.type_of(each) for each in (*product.ids, product.result or 0)]


def _starts(types: list[Type]) -> list[int]:
    """Of each matrix in a record, and then its end."""
    return list(map(int, np.cumsum([_FLAG_WORDS, *(_tile(each).rows * _row_words(each) for each in types)])))


class _ProductInstrumenter(Instrumenter):
    """A record for each of one multiplication's first turns, in each subgroup of the first workgroups."""

    def watch(self, position: int, subgroups: int, records: int) -> None:
        product, turn = self.module.instructions[position], self.private()
        types = _types(self.module, product)
        with self.function(self.void, [each.id for each in types]) as (keep, code, matrices):
            count, group = self.load(code, turn), workgroup_index(self, code)
            code.do("OpStore", turn, code.value("OpIAdd", self.word, count, self.uint(1)))
            owner = self._subgroup(code) if _tile(types[0]).scope == Scope.Subgroup else self.uint(0)
            number = self._scaled(code, self._scaled(code, group, subgroups, owner), _MOST_TURNS, count)
            bounds = (count, _MOST_TURNS), (group, _MOST_WORKGROUPS), (owner, subgroups), (number, records)
            fits = [code.value("OpULessThan", self.truth, value, self.uint(bound)) for value, bound in bounds]
            with code.only_if(self.fold(code, "OpLogicalAnd", self.truth, fits)):
                *starts, size = _starts(types)
                code.do("OpStore", self.log_at(code, self._scaled(code, number, size, self.uint(0))), self.uint(1))
                for matrix, type_, start in zip(matrices, types, starts, strict=True):
                    self._keep(code, matrix, type_, self._scaled(code, number, size, self.uint(start)))
        self.after(position).value("OpFunctionCall", self.void, keep, *product.ids, product.result or 0)
        with self.new_entry() as code:
            self.call_shader(code)

    def _scaled(self, code: Code, value: int, factor: int, term: int) -> int:
        return code.value("OpIAdd", self.word, code.value("OpIMul", self.word, value, self.uint(factor)), term)

    def _subgroup(self, code: Code) -> int:
        self.require("OpCapability", "GroupNonUniform")
        if variable := builtin_variables(self.module).get("SubgroupId"):
            self.list_in_interface(variable)
            return code.value("OpBitcast", self.word, code.value("OpLoad", self.module.pointee(variable).id, variable))
        self.require("OpDecorate", variable := self.global_variable("Input", self.word), "BuiltIn", "SubgroupId")
        return self.load(code, variable)

    def _keep(self, code: Code, matrix: int, type_: Type, start: int) -> None:
        pointer, stride = self.log_at(code, start), self.uint(_row_words(type_))
        if _tile(type_).use is None:
            code.do("OpCooperativeMatrixStoreNV", pointer, matrix, stride, self.null(self.truth))
        else:
            code.do("OpCooperativeMatrixStoreKHR", pointer, matrix, self.uint(0), stride)


def _matrices(record: Array, types: list[Type], flags: str) -> Iterator[Array]:
    for name, type_, start in zip(("A", "B", "C", "Result"), types, _starts(types), strict=False):
        (rows, columns, _, use), dtype = _tile(type_), type_.element.dtype
        if type_.element.kind == "int" and use is not None:
            dtype = ("" if f"Matrix{name}Signed" in flags else "u") + dtype.removeprefix("u")
        yield record[start:][: rows * _row_words(type_)].view(numpy_dtype(dtype)).reshape(rows, -1)[:, :columns]


def _forbidden(a: Array, b: Array, c: Array, got: Array) -> tuple[Array, Array]:
    """The elements that no order of summing, rounding or flushing of denormals gives, and the exact result."""
    if not is_float(got.dtype):
        exact = (a.astype(np.int64) @ b.astype(np.int64) + c).astype(got.dtype)
        return got != exact, exact
    tiny, limits = float(float_limits(a.dtype).smallest_normal), float_limits(got.dtype)
    a, b, c, got = (each.astype(np.float64) for each in (a, b, c, got))
    terms = abs(a) @ abs(b) + abs(c)
    flushed = tiny * (abs(a).sum(1, keepdims=True) + abs(b).sum(0)) + len(b) * float(limits.smallest_normal)
    allowed = 2 * (len(b) + 1) * float(limits.eps) * terms + flushed
    return ~(abs(got - (a @ b + c)) <= allowed) & (terms < float(limits.max) / 2), a @ b + c


def _wrong_product(alone: Case, device: Device, position: int) -> Trace | None:
    (launch,), name = alone.launches, unused_name("log", alone.buffers)
    product = launch.shader.instructions[position]
    types, subgroups = _types(launch.specialised, product), -(-launch.interface.invocations // _SMALLEST_SUBGROUP)
    size, flags = _starts(types)[-1], "".join(map(str, product.operands[3:]))
    records = min(min(math.prod(launch.groups), _MOST_WORKGROUPS) * subgroups * _MOST_TURNS, _LOG_WORDS // size)
    recorder = _ProductInstrumenter(launch.specialised, launch.entry, launch.free_binding)
    recorder.watch(position, subgroups, records)
    watched = replace(launch.with_view(name, launch.free_binding), shader=recorder.build())
    log = Buffer.of(np.zeros((records, size), np.uint32))
    outcome = device.run(replace(alone.with_buffers({**alone.buffers, name: log}), launches=(watched,)), checks=False)
    for number in np.flatnonzero(outcome.buffers[name][:, 0]) if outcome.ok and "Saturating" not in flags else ():
        *operands, got = _matrices(outcome.buffers[name][number], types, flags)
        with np.errstate(all="ignore"):
            wrong, exact = _forbidden(operands[0], operands[1], operands[2], got)
        if wrong.any():
            row, column = map(int, np.argwhere(wrong)[0])
            group, subgroup = divmod(int(number) // _MOST_TURNS, subgroups)
            parts = operands[0][row], operands[1][:, column], operands[2][row, column]
            shown = {f"%{id_}": " ".join(str(part).split()) for id_, part in zip(product.ids, parts, strict=True)}
            first = unflattened(subgroup * device.info.subgroup_size, launch.interface.workgroup_size)
            values = str(got[row, column]), f"{exact[row, column]:g}"
            step = Step(position, product.result, str(product), first, shown, *values, launch.shader)
            summary = f"Element [{row}, {column}] of %{product.result} is not what its row and its column make."
            place = unflattened(group, launch.groups)
            return Trace("differs", summary, device.info, workgroup=place, steps=(step,), kind="value", is_certain=True)
    return None


def first_wrong_product(alone: Case, device: Device) -> Trace | None:
    (launch,) = alone.launches
    for position, each in body_of(launch.shader, launch.entry):
        if each.opcode.startswith("OpCooperativeMatrixMulAdd") and launch.shader.version >= (1, 3):
            check_room_for_log(launch, device.info)
            if found := _wrong_product(alone, device, position):
                return found
    return None
