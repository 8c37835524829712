"""Carries out a test's launches, and writes them into a LaunchLog."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from typing import Any

import numpy as np

from spvdbg.case.arrays import Array
from spvdbg.errors import SpvdbgError
from spvdbg.tvm import registry
from spvdbg.tvm.shaders import binary
from spvdbg.tvm.shaders.substitutes import Substitutes
from spvdbg.tvm.watching import memory
from spvdbg.tvm.watching.builds import Builds
from spvdbg.tvm.watching.callsite import call_site, local_values
from spvdbg.tvm.watching.contents import Contents
from spvdbg.tvm.watching.crash_log import CrashLog
from spvdbg.tvm.watching.kernel import CompiledKernel
from spvdbg.tvm.watching.launch_log import LaunchLog, RecordedCall, RecordedLaunch, Snapshot

QUICK_LAUNCHES = 4
QUICK_BYTES = 2 << 20
Snapshots = dict[int, Snapshot]


class Copying(Enum):
    """Whose buffers are copied. That makes the device wait, so a test that may yet pass gets little of it."""

    QUICK = auto()
    NONE = auto()
    SCALARS = auto()
    """None either, but a launch that has its scalars in TVM's one uniform buffer is waited for."""
    FIRSTS = auto()
    """Those of each kernel's first launch."""
    ALL = auto()


@dataclass
class Recorder:
    recording: LaunchLog
    substitutes: Substitutes
    journal: CrashLog
    builds: Builds
    copying: Copying
    writes: Callable[[RecordedLaunch], Collection[int]]
    """The handles that a launch can write."""
    is_late: Callable[[], bool]
    elsewhere: Callable[[RecordedLaunch, Snapshots], dict[int, bytes]] | None = None
    """Runs a launch in place of TVM's device, and gives the new contents by handle."""
    watch: Callable[[RecordedLaunch, Snapshots], None] | None = None
    """Sees each launch's buffers before it runs."""
    cut_short: bool = False
    """Copying all would keep more."""
    intermediates: list[tuple[str, Array]] = field(default_factory=list)
    _copied: int = 0
    _call: RecordedCall | None = None
    _call_count: int = 0
    _kernels: dict[CompiledKernel, CompiledKernel] = field(default_factory=dict)
    _allocations: dict[int, memory.Extent] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._is_thorough = self.copying in (Copying.FIRSTS, Copying.ALL)
        self.cut_short = self.copying in (Copying.NONE, Copying.SCALARS)
        self._contents = Contents(uses_files=self._is_thorough)

    def built(self, build: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
        return self.builds.make(build, *arguments, **keywords)

    def compiled(self, shader: bytes) -> bytes:
        return self._note(self.substitutes.choose(shader))

    def expected(self, name: str, values: Array) -> None:
        self.intermediates.append((name, values))

    def allocated(self, tensor: Any) -> None:
        if not self.cut_short:
            with self._unnoticed():
                self._allocations |= memory.tensor_extents([tensor])

    def vm_function(self, name: str, function: Callable[..., Any]) -> Callable[..., Any]:
        self.cut_short |= not self._is_thorough

        def recorded(*arguments: Any) -> Any:
            call = RecordedCall(name, self._call_count, ["arguments that could not be read"])
            with suppress(Exception):
                if self.copying is Copying.ALL and not self.cut_short:
                    call.arguments = [self._argument(each) for each in arguments]
            self._call, self._call_count = call, self._call_count + 1
            try:
                result = function(*arguments)
            finally:
                self._call = None
            with suppress(Exception):
                call.results = list(_described(result))
            return result

        return recorded if self._is_thorough else function

    def _argument(self, argument: Any) -> Any:
        if memory.is_tensor(argument):
            ((handle, extent),) = memory.tensor_extents([argument]).items() or [(0, None)]
            if extent and extent.shape is not None:
                contents = self._contents.read(handle, extent.size, argument.device.index, is_input=True)
            else:
                contents = np.frombuffer(argument.numpy().tobytes(), np.uint8)
            return Snapshot("", handle, str(argument.dtype), tuple(argument.shape), contents, contents)
        if isinstance(argument, Sequence) and not isinstance(argument, str):
            members = [self._argument(each) for each in argument]
            return next((each for each in members if isinstance(each, str)), members)
        return argument if isinstance(argument, int | float) else f"a {type(argument).__name__}"

    def launch(self, kernel: CompiledKernel, arguments: Sequence[Any], device_id: int, starts_call: bool) -> None:
        is_first = kernel not in self._kernels
        launch = self._log(self._kernels.get(kernel) or self._meet(kernel), arguments, device_id, starts_call)
        if self.copying is Copying.QUICK:  # Waiting would hide a hazard on the uniform buffer.
            self.cut_short |= launch.generation >= QUICK_LAUNCHES or kernel.scalars_in_uniform_buffer
        elif not self.elsewhere and self.is_late():
            self.cut_short = True
        if not self.cut_short and (is_first or self.copying is not Copying.FIRSTS):
            self._launch_with_contents(launch, arguments)
            return
        launch.kernel.function(*arguments)
        if self.copying is Copying.SCALARS and kernel.scalars_in_uniform_buffer:
            registry.import_tvm().vulkan(device_id).sync()

    def _log(
        self, kernel: CompiledKernel, arguments: Sequence[Any], device_id: int, starts_call: bool
    ) -> RecordedLaunch:
        handles, numbers = kernel.handles(arguments), tuple(arguments[kernel.buffer_count :])
        launch = RecordedLaunch(
            self.recording.launch_count, kernel, handles, numbers, call_site(), device_id, starts_call
        )
        self.recording.add(launch)
        if self._call:
            launch.call = self._call
            self._call.launches.append(launch)
        self.journal.add_launch(self.recording.json_line(launch))
        return launch

    def _launch_with_contents(self, launch: RecordedLaunch, arguments: Sequence[Any]) -> None:
        buffers, written = None, launch.handles
        with nullcontext() if self.elsewhere else self._unnoticed():
            written = tuple(self.writes(launch)) if self._is_thorough else written  # Finding out starts a program.
            buffers = self._read(launch, written)
        if self.watch and buffers is not None:
            with self._unnoticed():
                self.watch(launch, buffers)
        try:
            if self.elsewhere and buffers is not None:
                for handle, contents in self.elsewhere(launch, buffers).items():
                    memory.write(handle, contents, launch.device_id)
            else:
                launch.kernel.function(*arguments)
            with self._unnoticed():
                for buffer in (each for each in (buffers or {}).values() if each.handle in written):
                    buffer.after = self._contents.read(buffer.handle, buffer.before.size, launch.device_id)
                launch.finished = True
        finally:  # A launch that breaks the device is the one most worth having.
            if buffers is not None:
                self.recording.keep(launch, buffers)

    def _meet(self, kernel: CompiledKernel) -> CompiledKernel:
        """A kernel that was compiled before this run, as by a fixture, gets its substitute now."""
        shader = self.compiled(kernel.shader)
        swapped = kernel if shader == kernel.shader else replace(kernel, shader=shader, module=kernel.relink(shader))
        self._kernels[kernel] = swapped
        return swapped

    def _note(self, shader: bytes) -> bytes:
        shaders = self.recording.shaders
        if shader not in shaders:
            shaders[shader] = binary.file_name(shader, shaders.values())
            self.journal.add_shader(shaders[shader], shader)
        return shader

    @contextmanager
    def _unnoticed(self) -> Iterator[None]:
        """Trouble in reading a buffer must not become the test's failure."""
        try:
            yield
        except Exception as error:
            self.recording.gaps[f"their buffers could not be read ({error})"] = None

    def _read(self, launch: RecordedLaunch, written: Collection[int]) -> Snapshots | None:
        extents, buffers = self._extents(launch), {}
        self._copied += sum(extent.size for _, extent in extents.values())
        self.cut_short |= self._copied > QUICK_BYTES and not self._is_thorough
        if self.cut_short:
            return None
        for handle, (name, extent) in extents.items():
            contents = self._contents.read(handle, extent.size, launch.device_id, is_input=handle not in written)
            buffers[handle] = Snapshot(name, handle, extent.dtype, extent.shape, contents, contents)
        return buffers

    def _extents(self, launch: RecordedLaunch) -> dict[int, tuple[str, memory.Extent]]:
        kernel, live = launch.kernel, memory.tensor_extents(local_values())
        declarations = zip(
            kernel.buffer_names, kernel.buffer_dtypes, kernel.declared_sizes(launch.scalars), strict=True
        )
        extents: dict[int, tuple[str, memory.Extent]] = {}
        for handle, (name, dtype, size) in zip(launch.handles, declarations, strict=True):
            extent = live.get(handle) or self._last_allocated(handle, dtype, size)
            if extent is None or extent.size < (size or 0):
                extent = memory.Extent(self._ask_driver(handle, name) if size is None else size, dtype, None)
            if handle not in extents or extents[handle][1].size < extent.size:
                extents[handle] = name, extent
        return extents

    def _last_allocated(self, handle: int, dtype: str | None, declared: int | None) -> memory.Extent | None:
        """That tensor may be gone and its handle reused, so its size needs a second witness."""
        extent = self._allocations.get(handle)
        if extent is None or (declared is not None and extent.dtype != dtype):
            return None
        if extent.size == declared:
            return extent
        if not self._is_thorough:
            self.cut_short = True
            return None
        return extent if extent.size <= (memory.allocated_size(handle) or declared or extent.size) else None

    def _ask_driver(self, handle: int, name: str) -> int:
        if not self._is_thorough:
            self.cut_short = True
            return 0
        if (size := memory.allocated_size(handle)) is None:
            raise SpvdbgError(f"the size of {name} is unknown: keep its Tensor in a variable of the test")
        return size


def _described(result: Any) -> Iterator[Snapshot]:
    if memory.is_tensor(result):
        handle, nothing = next(iter(memory.tensor_extents([result])), 0), np.empty(0, np.uint8)
        yield Snapshot("", handle, str(result.dtype), tuple(result.shape), nothing, nothing)
    elif isinstance(result, Sequence) and not isinstance(result, str):
        for each in result:
            yield from _described(each)
