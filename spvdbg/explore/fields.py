"""Reads bytes as a shader does: by the names, the types and the layout of its blocks."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from spvdbg.case.arrays import Array, numpy_dtype, raw
from spvdbg.case.model import Case
from spvdbg.case.steps import Launch, View
from spvdbg.case.values import specialization_constants
from spvdbg.comparison.state import State
from spvdbg.spirv.analysis.pointers import variable_name
from spvdbg.spirv.instruction import unquote
from spvdbg.spirv.module import Module
from spvdbg.spirv.types import Type

_MOST_SCALAR_BYTES = 4096  # A larger uniform buffer is a table, and is taken as a buffer.
_MOST_FIELDS = 1024
_OPEN = -1
_NAMED_BY_BINDING = re.compile(r"(.*\.)?binding[0-9]+(\.[0-9]+)?")


class Field(NamedTuple):
    """Numbers of one type in a block. In an array of structs, each member is a field with one more axis."""

    name: str
    offset: int
    dtype: str
    shape: tuple[int, ...] = ()
    """A runtime array's length is `_OPEN`."""
    strides: tuple[int, ...] = ()

    def read(self, data: Array) -> Array | None:
        """A view of the bytes, with a first axis that is cut to fit them. None if they are too few."""
        dtype = numpy_dtype(self.dtype)
        inner = sum((length - 1) * step for length, step in zip(self.shape[1:], self.strides[1:], strict=True))
        if (spare := data.size - self.offset - inner - dtype.itemsize) < 0 or min(self.shape[1:], default=1) < 1:
            return None
        if not self.shape:
            return np.ndarray((), dtype, data, self.offset)
        fitting = spare // self.strides[0] + 1
        length = fitting if self.shape[0] == _OPEN else min(fitting, self.shape[0])
        return np.ndarray((length, *self.shape[1:]), dtype, data, self.offset, self.strides)


class UsedBuffer(NamedTuple):
    """A buffer that a launch uses."""

    name: str
    """The shader's name for it, or else the case's."""
    buffer: str
    variable: int | None
    """None for one that is reached by its address."""
    view: View | None
    is_read: bool
    is_written: bool
    holds_scalars: bool = False

    @property
    def other_name(self) -> str:
        """The case's name for it, if that tells anything more."""
        return "" if self.buffer == self.name or _NAMED_BY_BINDING.fullmatch(self.buffer) else self.buffer


@lru_cache(maxsize=256)
def member_names(shader: Module) -> dict[tuple[int, int], str]:
    """By a struct's id and a member's index."""
    named = (each for _, each in shader.find("OpMemberName"))
    return {(each.id_at(0), int(each.literal_at(1))): unquote(each.literal_at(2)) for each in named}


@lru_cache(maxsize=4096)
def fields_of(shader: Module, variable: int) -> tuple[Field, ...]:
    block = shader.pointee(variable)
    block = block.element if block.kind.endswith("array") else block  # an array of descriptors
    found = _fields(shader, block, Field("", 0, ""), None)
    listed = [each for each, _ in zip(found, range(_MOST_FIELDS), strict=False)]
    return tuple(each._replace(name=each.name or f"offset{each.offset}") for each in listed)


def _fields(shader: Module, type_: Type, outer: Field, member: tuple[int, int] | None) -> Iterator[Field]:
    def with_axis(field: Field, length: int, stride: int | None) -> Field:
        return field._replace(shape=(*field.shape, length), strides=(*field.strides, max(stride or 0, 1)))

    match type_.kind:
        case "struct":
            for index, part in enumerate(type_.parts):
                # A struct that only wraps another adds nothing to the names of what is inside.
                is_wrapper = len(type_.parts) == 1 and (part.kind == "struct" or bool(outer.name))
                own = "" if is_wrapper else member_names(shader).get((type_.id, index), "")
                name = ".".join(filter(None, [outer.name, own])) if own or is_wrapper else ""
                offset = outer.offset + (shader.decoration_number(type_.id, "Offset", index) or 0)
                yield from _fields(shader, part, outer._replace(name=name, offset=offset), (type_.id, index))
        case "array" | "runtime-array":
            stride = shader.decoration_number(type_.id, "ArrayStride") or type_.element.packed_bytes
            length = type_.length if type_.kind == "array" else _OPEN
            yield from _fields(shader, type_.element, with_axis(outer, length, stride), member)
        case "matrix" if member:
            column = type_.element
            steps = [shader.decoration_number(member[0], "MatrixStride", member[1]), column.element.packed_bytes]
            if shader.decoration(member[0], "RowMajor", member[1]) is not None:
                steps.reverse()
            columns = with_axis(outer, type_.length, steps[0])
            yield with_axis(columns, column.length, steps[1])._replace(dtype=column.dtype)
        case "vector":
            yield from _fields(shader, type_.element, with_axis(outer, type_.length, type_.element.packed_bytes), None)
        case "int" | "float" | "encoded-float" | "address":
            yield outer._replace(dtype=type_.dtype)


def arguments_of(launch: Launch, case: Case) -> list[UsedBuffer]:
    """In the order of their bindings. Variables that share a binding count as one."""
    found: dict[View | str, UsedBuffer] = {}
    shader = launch.specialised
    for view in launch.views:
        place = view.set, view.binding
        sharing = [each for each in launch.interface.bindings if (each.set or 0, each.binding or 0) == place]
        if not sharing:
            continue
        first = next((each for each in sharing if each.written), sharing[0])
        name = _own_name(shader, first.variable) or _borrowed_name(view)
        if shader.pointee(first.variable).kind.endswith("array") and name != view.buffer:
            name += f"[{view.element}]"
        is_small = case.buffers[view.buffer].nbytes <= _MOST_SCALAR_BYTES
        is_read = any(each.read for each in sharing)
        holds_scalars = first.kind == "uniform" and is_small
        found[view] = UsedBuffer(name, view.buffer, first.variable, view, is_read, first.written, holds_scalars)
    for address in launch.addresses:
        found.setdefault(address.buffer, UsedBuffer(address.buffer, address.buffer, None, None, True, True))
    return list(found.values())


def _borrowed_name(view: View) -> str:
    """A recording names a nameless buffer after its first binding, which would mislead at another."""
    return f"binding{view.binding}" if _NAMED_BY_BINDING.fullmatch(view.buffer) else view.buffer


@lru_cache(maxsize=4096)
def _own_name(shader: Module, variable: int) -> str:
    name = variable_name(shader, variable)
    return "" if name.startswith("%") else name


def scalars_of(launch: Launch, state: State) -> dict[str, Array]:
    """The push constants, and what small uniform buffers hold. Where two have one name, the later gets its buffer's."""
    shader, found = launch.specialised, dict[str, Array]()
    pushed = np.frombuffer(launch.push_constants, np.uint8)
    blocks = [("", each, pushed) for each, storage in launch.interface.variables.items() if storage == "PushConstant"]
    for argument in arguments_of(launch, state.case):
        if argument.holds_scalars and argument.variable:
            blocks.append((argument.name, argument.variable, raw(state.view(argument.buffer))))
    for block, variable, data in blocks:
        for field in fields_of(shader, variable):
            if (values := field.read(data)) is not None:
                found[f"{block}.{field.name}" if field.name in found else field.name] = values.copy()
    return found


def constants_of(launch: Launch) -> dict[str, Array]:
    """The specialization constants, with the values that this launch has."""
    return dict(_constants(launch.specialised))


@lru_cache(maxsize=4096)
def _constants(shader: Module) -> tuple[tuple[str, Array], ...]:
    found = {}
    for spec_id, id_ in specialization_constants(shader).items():
        name = shader.names.get(id_, "")
        value = np.array(shader.constant(id_)).astype(numpy_dtype(shader.type_of(id_).dtype))
        found[name if name and name not in found else f"constant{spec_id}"] = value
    return tuple(found.items())
