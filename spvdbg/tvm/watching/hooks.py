"""Stand between TVM and its Vulkan back end, and tell the active observer what passes.

The hooks stay once installed, because a fixture may compile a kernel long before a test
launches it. With no observer they only pass calls on.
"""

import gc
import importlib
import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import replace
from functools import partial, wraps
from typing import Any, Protocol
from weakref import WeakSet, WeakValueDictionary

from spvdbg.tvm import registry
from spvdbg.tvm.ir import importers, passes
from spvdbg.tvm.shaders import archive, binary, postproc
from spvdbg.tvm.watching import host
from spvdbg.tvm.watching.compiling import CompileWatch, Kind
from spvdbg.tvm.watching.kernel import Build, CompiledKernel

_SET_DEVICE = "__tvm_set_device"
_LOAD_SHADERS = "ffi.Module.load_from_bytes.vulkan"

# The VM's own housekeeping, which the oracle does for itself or has no need of.
_HOUSEKEEPING = re.compile(
    r"vm\.builtin\.((alloc|check|make|match|tuple)_\w+|call_tir_dyn|copy|invoke_closure|null_value|reshape|shape_of)"
)


class Observer(Protocol):
    def built(self, build: registry.Function, *arguments: Any, **keywords: Any) -> Any:
        """What the test gets for a call of `relax.build` or `tirx.build`."""

    def expected(self, name: str, values: Any) -> None:
        """The test has given an intermediate result of its reference."""

    def compiled(self, shader: bytes) -> bytes:
        """The shader to use for one that TVM has just generated."""

    def allocated(self, tensor: Any) -> None:
        """Python or the Relax VM has made a tensor, which may never be in a variable."""

    def vm_function(self, name: str, function: registry.Function) -> registry.Function:
        """What the test gets for a function of the Relax VM."""

    def host_call(self, function: registry.Function, arguments: Sequence[Any]) -> Any:
        """Carry out the test's own call of a TIR function."""

    def packed_call(self, name: str, function: registry.Function, arguments: Sequence[Any]) -> Any:
        """Carry out the VM's call of a packed function."""

    def launch(self, kernel: CompiledKernel, arguments: Sequence[Any], device_id: int, starts_call: bool) -> None:
        """Carry out a launch. `starts_call` says that it is the first since a TIR function was called."""


_observers: list[Observer] = []
_installed: dict[object, Any] = {}
# Vulkan modules that no host module has imported yet. Some never are, hence the limit.
_orphans: deque[tuple[Any, list[CompiledKernel]]] = deque(maxlen=16)
# By its address, a kernel of each Vulkan module whose launches are seen. The kernel keeps the module alive.
_adopted: WeakValueDictionary[int, CompiledKernel] = WeakValueDictionary()
_adopted_late: WeakSet[CompiledKernel] = WeakSet()
unwatched: dict[str, None] = {}
"""Why the launches of some Vulkan modules can't be seen."""
_LOADED_EARLIER = (
    "a Vulkan library was built or loaded before spvdbg began to watch. To have it watched, run the tests with "
    "pytest --spvdbg, or the script with spvdbg check"
)


def install() -> None:
    """Idempotent. It wraps again whatever has taken a hook's place since the last call."""
    _wrap_global("target.build.vulkan", _build)
    if host.can_redirect():
        _wrap_global(_LOAD_SHADERS, _load_shaders)
        _wrap_global("ffi.Module.load_from_file.so", _load_library)
        _wrap_global("vm.builtin.alloc_tensor", _allocate)
        _wrap_attribute(importlib.import_module("tvm.runtime._ffi_api"), "TVMTensorAllocWithScope", _allocate)
        _wrap_attribute(importlib.import_module("tvm_ffi").Module, "import_module", _import_module)
        _wrap_attribute(importlib.import_module("tvm_ffi").Module, "get_function", _find_in_module)
        _wrap_attribute(importlib.import_module("tvm.relax").VirtualMachine, "__getitem__", _find_in_vm)
        _wrap_attribute(importlib.import_module("tvm.relax").BlockBuilder, "get", importers.module_built)
        _wrap_attribute(importlib.import_module("tvm.relax").VirtualMachine, "__init__", _new_vm)
        for dialect in ("relax", "tirx"):
            _wrap_attribute(importlib.import_module(f"tvm.{dialect}"), "build", _compile)
        _wrap_attribute(importlib.import_module("tvm.s_tir").Schedule, "__init__", passes.new_schedule)
        _wrap_attribute(registry.import_tvm().transform.PassContext, "__init__", passes.new_context)
        _wrap_attribute(registry.import_tvm().transform.Pass, "__call__", _run_pass)
        transforms = importlib.import_module("tvm.relax.transform._ffi_api")
        _wrap_attribute(transforms, "MetaScheduleApplyDatabase", passes.new_database_pass)
        passes.instrument_current_context()


def observer() -> Observer | None:
    return _observers[-1] if _observers else None


@contextmanager
def observing(observer: Observer) -> Iterator[None]:
    _observers.append(observer)
    try:
        yield
    finally:
        _observers.remove(observer)


@contextmanager
def watching_compiler(watch: CompileWatch) -> Iterator[None]:
    passes.watches.append(watch)
    try:
        yield
    finally:
        passes.watches.remove(watch)


@contextmanager
def _step(kind: Kind, name: str, module: Any, target: Any) -> Iterator[None]:
    tvm = registry.import_tvm()
    if not (passes.watches and host.can_redirect() and isinstance(module, tvm.IRModule | tvm.tirx.PrimFunc)):
        yield
        return
    watch = passes.watches[-1]
    with watch.calling_tvm():
        watch.begin(kind, name, module, target)
        yield
        watch.end(name)


def _run_pass(run: registry.Function, *arguments: Any, **keywords: Any) -> Any:
    with passes.watches[-1].calling_tvm() if passes.watches else nullcontext():
        return run(*arguments, **keywords)


def _wrap_global(name: str, wrapper: Callable[..., Any]) -> None:
    current = registry.get(name)
    if current is None:
        return
    if name in _installed and (not hasattr(current, "same_as") or current.same_as(_installed[name])):
        return
    registry.put(name, partial(wrapper, current))
    _installed[name] = registry.get(name)


def _wrap_attribute(owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
    """For what TVM's Python code has looked up once and for all."""
    original = getattr(owner, name, None)
    if original is None or original is _installed.get((owner, name)):
        return

    @wraps(original)
    def wrapped(*arguments: Any, **keywords: Any) -> Any:
        return wrapper(original, *arguments, **keywords)

    _installed[owner, name] = wrapped
    setattr(owner, name, wrapped)


def _import_module(import_module: registry.Function, parent: Any, module: Any) -> None:
    import_module(parent, module)
    _adopt(parent, module)


def _new_vm(construct: registry.Function, machine: Any, rt_mod: Any, *arguments: Any, **keywords: Any) -> None:
    """A VM looks its packed functions up once, as it is made. `rt_mod` is TVM's name for that argument."""
    with ExitStack() as replacements:
        for name in _packed_functions(rt_mod):
            if function := registry.get(name):
                replacements.enter_context(registry.replaced(name, partial(_call_packed, name, function)))
        construct(machine, rt_mod, *arguments, **keywords)


def _packed_functions(library: Any) -> list[str]:
    """With the library's own functions among them. One on another machine has none that could be seen."""
    runtime = registry.import_tvm().runtime
    module = library.mod if isinstance(library, runtime.Executable) else library
    if not isinstance(module, runtime.Module) or module.kind == "rpc" or not module.implements_function("stats"):
        return []
    try:
        listed = re.search(r"^  Globals \(#\d+\): \[(.*)\]$", module["stats"](), re.MULTILINE)
    except registry.UNKNOWN_LAYOUT:  # Then a graph that makes packed calls is unchecked.
        return []
    return [name for name in (listed[1].split(", ") if listed else ()) if not _HOUSEKEEPING.fullmatch(name)]


def _call_packed(name: str, function: registry.Function, *arguments: Any) -> Any:
    return _observers[-1].packed_call(name, function, arguments) if _observers else function(*arguments)


def _find_in_module(find: registry.Function, module: Any, *arguments: Any, **keywords: Any) -> Any:
    function = find(module, *arguments, **keywords)
    has_kernels = any(each.__chandle__() in _adopted for each in module.imports)
    return partial(_call_host, function) if has_kernels else function


def _call_host(function: registry.Function, *arguments: Any) -> Any:
    return _observers[-1].host_call(function, arguments) if _observers else function(*arguments)


def _find_in_vm(find: registry.Function, machine: Any, name: str) -> Any:
    function = find(machine, name)
    return _observers[-1].vm_function(name, function) if _observers else function


def _compile(build: registry.Function, *arguments: Any, **keywords: Any) -> Any:
    given = dict(zip(("mod", "target"), arguments, strict=False)) | keywords
    with _step("build", build.__module__, given.get("mod"), given.get("target")):
        return _observers[-1].built(build, *arguments, **keywords) if _observers else build(*arguments, **keywords)


def _build(build: registry.Function, functions: Any, target: Any) -> Any:
    shaders: dict[str | None, bytes] = {}

    def keep(shader: bytes) -> bytes:
        shaders[binary.entry_name(shader)] = _observers[-1].compiled(shader) if _observers else shader
        return shaders[binary.entry_name(shader)]

    with postproc.rewriting_shaders(keep), _step("generator", "the SPIR-V generator", functions, target):
        module = build(functions, target)
    with _or_unwatched():
        if host.can_redirect():
            kernels, origin = [], Build(functions.functions, target, passes.so_far())
            for name, function in functions.functions.items():
                relink = partial(_rebuild, build, name, function, target)
                shader = shaders[str(function.attrs["global_symbol"])]
                kernels.append(replace(CompiledKernel.from_tir(function, shader, module, relink), build=origin))
            _orphans.append((module, kernels))
    return module


@contextmanager
def _or_unwatched() -> Iterator[None]:
    """A module that spvdbg can't read still works for the test."""
    try:
        yield
    except registry.UNKNOWN_LAYOUT as error:
        unwatched[f"a module of this TVM could not be read ({type(error).__name__}: {error})"] = None


def _rebuild(build: registry.Function, name: Any, function: Any, target: Any, shader: bytes) -> Any:
    with registry.replaced(postproc.CALLBACK, lambda *_: shader):
        return build(registry.import_tvm().IRModule({name: function}), target)


def _allocate(allocate: registry.Function, *arguments: Any) -> Any:
    tensor = allocate(*arguments)
    if _observers:
        _observers[-1].allocated(tensor)
    return tensor


def _load_shaders(load: registry.Function, saved: bytes) -> Any:
    module = load(saved)
    with _or_unwatched():
        _orphans.append((module, _saved_kernels(module, saved, load)))
    return module


def _saved_kernels(module: Any, saved: bytes, load: registry.Function) -> list[CompiledKernel]:
    def kernel(found: archive.SavedKernel) -> CompiledKernel:
        def relink(shader: bytes) -> Any:
            return load(archive.with_shader(saved, found, shader))

        return CompiledKernel(
            found.name, found.shader, found.buffer_count, found.scalar_types, found.launch_tags, module, relink
        )

    return [kernel(found) for found in archive.read_kernels(saved)]


def _load_library(load: registry.Function, *arguments: Any) -> Any:
    root = load(*arguments)
    for parent, module in _imports(root):
        _adopt(parent, module, is_immortal=True)
    return root


def _imports(root: Any) -> Iterator[tuple[Any, Any]]:
    for parent in (parents := [root]):
        for module in list(parent.imports):
            parents.append(module)
            yield parent, module


def adopt_earlier(values: Iterable[object]) -> None:
    """Libraries, executables and VMs among these may have been made before there were hooks."""
    tvm, load = registry.import_tvm(), registry.get(_LOAD_SHADERS)
    if not (load and host.can_redirect()):
        return
    holders = {tvm.runtime.Module: None, tvm.runtime.Executable: "mod", tvm.relax.VirtualMachine: "module"}
    roots = (
        getattr(value, attribute) if attribute else value
        for value in values
        for kind, attribute in holders.items()
        if issubclass(type(value), kind)
    )
    for parent, module in (each for root in roots for each in _imports(root)):
        if module.kind == "vulkan" and module.__chandle__() not in _adopted:
            with _or_unwatched():
                kernels = _saved_kernels(module, archive.saved_form(module), load)
                _orphans.append((module, kernels))
                _adopted_late.update(kernels)
            _adopt(parent, module, is_immortal=True)


def blind_spots() -> list[str]:
    """Why a test may have made launches that no observer saw."""
    return [*unwatched, _LOADED_EARLIER] if host.can_redirect() and _has_earlier_library() else list(unwatched)


def _has_earlier_library() -> bool:
    """Adopting one is not enough: if it has run before, it goes on calling the kernels that it looked up then."""
    module_type = registry.import_tvm().runtime.Module
    roots = (each for each in gc.get_objects() if issubclass(type(each), module_type) and each.__chandle__())
    handles = (module.__chandle__() for root in roots for _, module in _imports(root) if module.kind == "vulkan")
    return any(each not in _adopted or _adopted[each] in _adopted_late for each in handles)


def _adopt(parent: Any, module: Any, is_immortal: bool = False) -> None:
    """If `module` holds kernels, send `parent`'s launches of them through the observer."""
    orphan = next((orphan for orphan in _orphans if orphan[0].same_as(module)), None)
    if orphan is None:
        return
    _orphans.remove(orphan)
    _adopted.update((module.__chandle__(), kernel) for kernel in orphan[1])
    set_device: Any = registry.get(_SET_DEVICE)
    active_id, is_selected_anew = 0, True

    def select(device_type: int, device_id: int) -> None:
        """A host function begins with this, and never does it again."""
        nonlocal active_id, is_selected_anew
        active_id, is_selected_anew = device_id, True
        set_device(device_type, device_id)

    def launch(kernel: CompiledKernel, *arguments: Any) -> None:
        nonlocal is_selected_anew
        starts_call, is_selected_anew = is_selected_anew, False
        if _observers:
            _observers[-1].launch(kernel, arguments, active_id, starts_call)
        else:
            kernel.function(*arguments)

    launchers = {kernel.name: partial(launch, kernel) for kernel in orphan[1]}
    host.redirect(parent, {_SET_DEVICE: select, **launchers}, is_immortal)
