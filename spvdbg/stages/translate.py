"""One stage as a case for the reference executor."""

from collections.abc import Mapping
from typing import Any

from spvdbg.case.arrays import DTYPES
from spvdbg.case.buffers import Buffer
from spvdbg.errors import SpvdbgError
from spvdbg.stages.dtypes import is_float
from spvdbg.stages.host.graph import Graph, passed
from spvdbg.stages.host.program import Program
from spvdbg.stages.nodes import CannotRun, PrimFunc, RelaxFunction, TensorType, TvmNode, Var, expect
from spvdbg.stages.saved import Stage, Stages, Tensor

# What follows from a call that lacks an operand or has one of the wrong type, as one in a stranger's case may.
_MALFORMED = (ArithmeticError, AssertionError, AttributeError, LookupError, RecursionError, TypeError, ValueError)


def translate(stages: Stages, stage: Stage, buffers: Mapping[str, Buffer], logged: bool = False) -> Program:
    """`buffers` are those that the arguments name. The program's results pair with `stages.results`, if it is right."""
    program = Program(stage, buffers, logged)
    try:
        entry = stage.functions[stages.entry]
        function = entry if isinstance(entry, RelaxFunction) else expect(entry, PrimFunc)
        pairs = zip(function.parameters, stages.arguments, strict=True)
        arguments = [
            _as_declared(program, parameter, passed(program, parameter.name, each)) for parameter, each in pairs
        ]
        if isinstance(function, RelaxFunction):
            results = Graph(program, stages.packed_calls).results_of(function, arguments)
        else:
            program.call(stages.entry, arguments)
            results = [arguments[stages.arguments.index(each)] for each in stages.results]
        program.drop_unread_transposes(results)
        program.case  # noqa: B018 (refuses one that is too large)
    except SpvdbgError as error:
        raise CannotRun(f"so large a stage ({error})") from None
    except _MALFORMED as error:
        raise CannotRun(f"a function of a form that it doesn't know ({type(error).__name__}: {error})") from error
    program.results = results
    return program


def _as_declared(program: Program, parameter: TvmNode, argument: Any) -> Any:
    """ToMixedPrecision can narrow a graph's parameters. The stages before it get the same values in their own type."""
    declared = parameter.relax_type if isinstance(parameter, Var) else None
    if not (isinstance(argument, Tensor) and isinstance(declared, TensorType) and declared.dtype != argument.dtype):
        return argument
    if not all(is_float(each) and each in DTYPES for each in (declared.dtype, argument.dtype)):
        return argument
    values = program.contents_of(argument).astype(declared.dtype)
    return Tensor(program.add(parameter.label, Buffer.of(values)), declared.dtype, argument.shape)
