"""A compiled kernel: its shader, how TVM calls it, and what its TIR says of its buffers."""

import ctypes
import struct
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

from spvdbg.tvm import registry
from spvdbg.tvm.ir import passes
from spvdbg.tvm.shaders import binary

if TYPE_CHECKING:  # A passing test doesn't pay for this import.
    from spvdbg.tvm.ir.history import History

_SCALAR_FORMATS = {"int32": "i4x", "uint32": "I4x", "int64": "q", "float32": "f4x", "float64": "d"}
_MAX_PUSH_CONSTANT_BYTES = 128  # TVM's kMaxPushConstantsBytes


@dataclass(eq=False, repr=False)
class Build:
    functions: Any
    target: Any
    events: list[passes.PassEvent]

    @cached_property
    def overruns(self) -> list[str]:
        """In the functions that were written by hand, which are those whose parameters have a place in a file."""
        from spvdbg.stages.overrun import certain_overruns
        from spvdbg.tvm.ir.convert import IrConverter

        written = (each for each in self._given if len(each.params) and (each.span or each.params[0].span) is not None)
        return [overrun for each in written for overrun in certain_overruns(IrConverter()(each))]

    @cached_property
    def has_constant_offset(self) -> bool:
        """Whether a function takes a view that starts at a fixed element. Lowering adds that to the indices."""
        parameters = (parameter for function in self._given for parameter in function.params)
        offsets = (getattr(each.ty, "elem_offset", None) for each in parameters)
        return any(isinstance(each, registry.import_tvm().tirx.IntImm) and each.value for each in offsets)

    @property
    def _given(self) -> Iterable[Any]:
        """The functions as they were before TIR's lowering."""
        ends = (each for each in reversed(self.events) if each.name == "tirx.BindTarget" and each.start)
        return next((each.start.functions.values() for each in ends if each.start), ())

    @cached_property
    def history(self) -> "History":
        from spvdbg.tvm.ir.history import History

        return History(self.functions, self.target, self.events)


@dataclass(eq=False, repr=False)
class CompiledKernel:
    """TVM calls a kernel with its buffer handles, then its scalars, then its launch extents."""

    name: str
    shader: bytes
    buffer_count: int
    scalar_types: tuple[str, ...]
    launch_tags: tuple[str, ...]
    module: Any
    relink: Callable[[bytes], Any]  # makes a module that has this kernel with another shader
    prim_func: Any = None  # None in a library that was compiled earlier
    build: Build | None = None
    _sizes: dict[tuple[float, ...], list[int | None]] = field(default_factory=dict)

    @property
    def history(self) -> "History | None":
        return self.build.history if self.build else None

    @cached_property
    def is_of_graph(self) -> bool:
        """Whether it was built as part of a Relax function."""
        try:
            return bool(self.history and self.history.has_graphs)
        except registry.UNKNOWN_LAYOUT:  # Then its own function is unchecked.
            return False

    @classmethod
    def from_tir(cls, prim_func: Any, shader: bytes, module: Any, relink: Callable[[bytes], Any]) -> "CompiledKernel":
        types = [parameter.ty for parameter in prim_func.params]
        scalars = tuple(str(kind.dtype) for kind in types if not hasattr(kind, "element_type"))
        tags = tuple(map(str, prim_func.attrs.get("tirx.kernel_launch_params", ())))
        name = str(prim_func.attrs["global_symbol"])
        return cls(name, shader, len(types) - len(scalars), scalars, tags, module, relink, prim_func)

    @cached_property
    def function(self) -> registry.Function:
        function: registry.Function = self.module.get_function(self.name)
        return function

    @cached_property
    def digest(self) -> str:
        return binary.digest(self.shader)

    @property
    def scalars_in_uniform_buffer(self) -> bool:
        return 8 * len(self.scalar_types) > _MAX_PUSH_CONSTANT_BYTES

    def handles(self, arguments: Sequence[ctypes.c_void_p | None]) -> tuple[int, ...]:
        return tuple([(handle and handle.value) or 0 for handle in arguments[: self.buffer_count]])

    def pack(self, scalars: Sequence[float]) -> bytes:
        """The scalars as TVM's runtime lays them out, 8 bytes each."""
        layout = "".join(_SCALAR_FORMATS[kind] for kind in self.scalar_types)
        return struct.pack("<" + layout, *scalars)

    @cached_property
    def buffer_names(self) -> list[str]:
        if self.prim_func is None:
            names = binary.binding_names(self.shader)
            found = [names.get(index, f"buffer{index}") for index in range(self.buffer_count)]
        else:
            found = [str(parameter.name) for parameter in self._buffer_parameters]
        return [name.removesuffix("_ptr") for name in found]

    @cached_property
    def buffer_dtypes(self) -> list[str | None]:
        if self.prim_func is None:
            return [None] * self.buffer_count
        return [str(parameter.ty.element_type.dtype) for parameter in self._buffer_parameters]

    def declared_sizes(self, scalars: tuple[float, ...]) -> list[int | None]:
        """Each buffer's bytes as the TIR declares them, or None where it doesn't tell."""
        if self.prim_func is None or self._takes_an_offset:
            return [None] * self.buffer_count
        if scalars not in self._sizes:
            self._sizes[scalars] = [self._size(data, scalars) for data in self._buffer_parameters]
        return self._sizes[scalars]

    @cached_property
    def _buffer_parameters(self) -> list[Any]:
        return list(self.prim_func.params)[: self.buffer_count]

    @cached_property
    def _takes_an_offset(self) -> bool:
        """A declaration leaves out the offset of a view, so then it is too small."""
        is_given_one = any("elem_offset" in str(parameter.name) for parameter in self.prim_func.params)
        return is_given_one or bool(self.build and self.build.has_constant_offset)

    def _size(self, data: Any, scalars: tuple[float, ...]) -> int | None:
        tvm = registry.import_tvm()
        sizes = []
        for declaration in _declarations(self.prim_func.body):
            if declaration.data.same_as(data):
                (extent,) = declaration.buffer.shape
                length = extent.value if isinstance(extent, tvm.tirx.IntImm) else self._evaluated(extent, scalars)
                if length is None:
                    return None
                sizes.append(length * tvm.DataType(str(declaration.buffer.dtype)).itemsize)
        return max(sizes, default=None)

    def _evaluated(self, extent: Any, scalars: tuple[float, ...]) -> int | None:
        from spvdbg.stages.nodes import CannotRun
        from spvdbg.stages.scope import HostScope
        from spvdbg.tvm.ir.convert import IrConverter

        convert = IrConverter()
        parameters = map(convert, list(self.prim_func.params)[self.buffer_count :])
        try:
            return int(HostScope(dict(zip(parameters, scalars, strict=True))).evaluate(convert(extent)))
        except CannotRun:
            return None


def _declarations(body: Any) -> Iterator[Any]:
    return (node for node in getattr(body, "seq", ()) if type(node).__name__ == "DeclBuffer")
