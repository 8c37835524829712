"""From LLVM assembly to machine code for this processor."""

import itertools
from collections.abc import Iterable
from functools import cache, partial
from typing import Any

import llvmlite
import llvmlite.binding as llvm

from spvdbg.devices.reference.codegen.disk_cache import remembered
from spvdbg.devices.reference.ir import Unsupported

_numbers = itertools.count()


class MachineCode:
    """Its addresses are good for as long as it lives."""

    def __init__(self, assembly: str, exports: Iterable[str], optimised: bool) -> None:
        if "-f16c" in _host()[2] and "half" in assembly:
            raise Unsupported("16-bit floats need a processor with F16C")
        make, key = partial(_compiled, assembly, optimised), f"{llvmlite.__version__} {_host()[1:]} {assembly}"
        # Code that isn't optimised is quick to make, and has this process's addresses in it.
        code = remembered(key, make) if optimised else make()
        library = llvm.JITLibraryBuilder().add_object_img(code).add_current_process()
        for name in exports:
            library.export_symbol(name)
        self._linked = library.link(_linker(), f"kernel{next(_numbers)}")

    def address(self, function: str) -> int:
        return int(self._linked[function])


def _compiled(assembly: str, optimised: bool) -> bytes:
    machine, context = _machine(optimised), llvm.create_context()  # its own, so that its types go when it does
    with context, llvm.parse_assembly(f'target datalayout = "{machine.target_data}"\n{assembly}', context) as module:
        module.triple = machine.triple
        module.verify()
        if optimised:
            _optimise(module, machine)
        return bytes(machine.emit_object(module))


def widest_vector() -> int:
    """In 32-bit lanes. Wider vectors than the processor's own run out of registers."""
    return 16 if "+avx512f" in _host()[2] else 8


@cache
def _machine(optimised: bool) -> Any:
    """One for all kernels: each takes a megabyte."""
    target, processor, features = _host()
    return target.create_target_machine(processor, features, opt=2 if optimised else 0, jit=True)


@cache
def _linker() -> Any:
    _host()
    return llvm.create_lljit_compiler()


@cache
def _host() -> tuple[Any, str, str]:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    try:
        features = llvm.get_host_cpu_features().flatten()
    except RuntimeError:  # LLVM can't list them on every system
        features = ""
    if "+avx2" in features:  # Where LLVM thinks gathers slow it spells them out, which takes twice as long to compile.
        features += ",+fast-gather"
    return llvm.Target.from_triple(llvm.get_process_triple()), llvm.get_host_cpu_name(), features


def _optimise(module: Any, machine: Any) -> None:
    options = llvm.create_pipeline_tuning_options(speed_level=2)
    options.loop_vectorization = options.slp_vectorization = False
    builder = llvm.create_pass_builder(machine, options)
    builder.getModulePassManager().run(module, builder)
