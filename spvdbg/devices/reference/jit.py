"""From LLVM assembly to machine code for this processor."""

import ctypes
from functools import cache
from typing import Any

import llvmlite.binding as llvm

from spvdbg.devices.reference.ir import Unsupported

_RUN = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64)


class MachineCode:
    def __init__(self, assembly: str, optimised: bool) -> None:
        target, processor, features = _host()
        if "half" in assembly and "-f16c" in features:
            raise Unsupported("16-bit floats need a processor with F16C")
        machine = target.create_target_machine(processor, features, opt=2 if optimised else 0, jit=True)
        self._context = llvm.create_context()  # of its own, so that its types and constants go when it does
        module = llvm.parse_assembly(f'target datalayout = "{machine.target_data}"\n{assembly}', self._context)
        module.triple = machine.triple
        module.verify()
        if optimised:
            _optimise(module, machine)
        self._engine = llvm.create_mcjit_compiler(module, machine)
        self._engine.finalize_object()
        self.run = _RUN(self._engine.get_function_address("run"))
        """Takes the arena's address and a range of ordinals. Other threads run meanwhile."""

    def __del__(self) -> None:
        if hasattr(self, "_engine"):
            self._engine.close()  # before its context


@cache
def _host() -> tuple[Any, str, str]:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    try:
        features = llvm.get_host_cpu_features().flatten()
    except RuntimeError:  # LLVM can't list them on every system
        features = ""
    return llvm.Target.from_triple(llvm.get_process_triple()), llvm.get_host_cpu_name(), features


def _optimise(module: Any, machine: Any) -> None:
    options = llvm.create_pipeline_tuning_options(speed_level=2)
    options.loop_vectorization = options.slp_vectorization = False
    builder = llvm.create_pass_builder(machine, options)
    builder.getModulePassManager().run(module, builder)
