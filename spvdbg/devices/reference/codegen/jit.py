"""From LLVM assembly to machine code for this processor."""

from functools import cache
from typing import Any

import llvmlite.binding as llvm

from spvdbg.devices.reference.ir import Unsupported


class MachineCode:
    """Its addresses are good for as long as it lives."""

    def __init__(self, assembly: str, optimised: bool) -> None:
        target, processor, features = _host()
        if "-f16c" in features and "half" in assembly:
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

    def address(self, function: str) -> int:
        return int(self._engine.get_function_address(function))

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
