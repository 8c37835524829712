"""One stage as a case for the reference executor."""

from collections.abc import Mapping

from spvdbg.case.buffers import Buffer
from spvdbg.errors import SpvdbgError
from spvdbg.stages.host.graph import Graph, passed
from spvdbg.stages.host.program import Program
from spvdbg.stages.nodes import CannotRun, PrimFunc, RelaxFunction, expect
from spvdbg.stages.saved import Stage, Stages

# What follows from a call that lacks an operand or has one of the wrong type, as one in a stranger's case may.
_MALFORMED = (ArithmeticError, AssertionError, AttributeError, LookupError, RecursionError, TypeError, ValueError)


def translate(stages: Stages, stage: Stage, buffers: Mapping[str, Buffer], logged: bool = False) -> Program:
    """`buffers` are those that the arguments name. The program's results pair with `stages.results`, if it is right."""
    program = Program(stage, buffers, logged)
    try:
        entry = stage.functions[stages.entry]
        function = entry if isinstance(entry, RelaxFunction) else expect(entry, PrimFunc)
        pairs = zip(function.parameters, stages.arguments, strict=True)
        arguments = [passed(program, parameter.name, each) for parameter, each in pairs]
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
