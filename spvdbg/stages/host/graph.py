"""Turns a call of a Relax function into launches, with tensors placed in memory as the function says."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from spvdbg.case.buffers import Buffer
from spvdbg.stages.host.packed import OPERATORS, READ_CONDITION, RecordedCalls, copying
from spvdbg.stages.host.program import Clobber, Program, typed
from spvdbg.stages.nodes import (
    Bind,
    BufferVar,
    Callee,
    CannotRun,
    GlobalVar,
    If,
    Op,
    PrimFunc,
    RelaxCall,
    RelaxFunction,
    Seq,
    ShapeExpr,
    StringImm,
    TensorConstant,
    TensorType,
    TupleExpr,
    TupleGetItem,
    TupleType,
    TvmNode,
    Var,
    expect,
    is_call,
)
from spvdbg.stages.saved import PackedCall, Tensor
from spvdbg.stages.scope import HostScope

_IGNORED = ("memory.kill_", "vm.kill_object", "null_value", "vm.builtin.check_", "vm.builtin.null_value")
_UNCHANGED = ("builtin.stop_lift_params", "hint_on_device")


class Graph:
    def __init__(self, program: Program, packed_calls: Sequence[PackedCall] = ()) -> None:
        self._program, self._recorded = program, RecordedCalls(packed_calls)
        self._packed_inputs: dict[int, list[Tensor]] = {}
        """By the index of each packed call, copies of what it was given."""
        self._values: dict[TvmNode, Any] = {}
        self._scope = HostScope()
        self._bytes_hold: dict[str, Tensor] = {}
        """For each storage, the tensor in it that was last written."""
        self._owners: dict[str, Tensor] = {}
        """By its buffer, the tensor that each is another shape of."""

    def results_of(self, function: RelaxFunction, arguments: Sequence[Any]) -> list[Tensor]:
        """What it returns, and then what it gives to packed functions."""
        returned = self.call(function, arguments)
        self._recorded.check_all_taken()
        given = (each for _, inputs in sorted(self._packed_inputs.items()) for each in inputs)
        return [*tensors_in(returned), *given]

    def call(self, function: RelaxFunction, arguments: Sequence[Any]) -> Any:
        outer, self._scope = self._scope, HostScope()
        for parameter, argument in zip(function.parameters, arguments, strict=True):
            self._bind(parameter, argument)
        result, self._scope = self._evaluate(function.body), outer
        return result

    def _bind(self, variable: Var | BufferVar, value: Any) -> None:
        self._values[variable] = value
        if isinstance(value, int | float):
            self._scope.numbers[variable] = value
        if isinstance(variable, Var) and variable.relax_type:
            shape = value.shape if isinstance(value, Tensor) else value if type(value) is list else ()
            self._scope.match(variable.relax_type.shape, shape)

    def _evaluate(self, node: TvmNode, name: str = "tensor") -> Any:
        self._program.step()
        if node in self._values:
            return self._values[node]
        if isinstance(node, Seq):
            *bindings, result = node.items
            for binding in (expect(each, Bind) for each in bindings):
                self._bind(binding.variable, self._evaluate(binding.value, binding.variable.name))
            return self._evaluate(result)
        if isinstance(node, If) and node.otherwise:
            return self._evaluate(node.then if self._holds(self._evaluate(node.condition)) else node.otherwise, name)
        if isinstance(node, TupleExpr):
            return tuple(map(self._evaluate, node.fields))
        if isinstance(node, TupleGetItem):
            return self._evaluate(node.source)[node.index]
        if isinstance(node, ShapeExpr):
            return list(self._scope.shape(node.extents))
        if isinstance(node, StringImm):
            return node.text
        if isinstance(node, TensorConstant):
            return self._values.setdefault(node, self._constant(node))
        if isinstance(node, RelaxCall) and node.callee.label == "call_tir_inplace":
            return self._call_in_place(name, node)
        if isinstance(node, RelaxCall):
            return self._apply(name, node.callee, node.operands, node.types)
        return self._scope.evaluate(node)

    def _holds(self, condition: Any) -> bool:
        """Launches are only listed here, so what they write is not known yet."""
        if READ_CONDITION in self._recorded.names:
            return bool(self._call_packed("condition", READ_CONDITION, [condition]))
        if not isinstance(condition, Tensor):
            return bool(condition)
        case = self._program.case
        written = (name for launch in case.launches for name in launch.writes)
        if any(case.span(name).overlaps(case.span(condition.buffer)) for name in written):
            raise CannotRun("a branch on a value that a kernel computes, unless the branch taken was recorded")
        return bool(case.buffers[condition.buffer].contents().all())

    def _constant(self, node: TensorConstant) -> Tensor:
        buffer = typed(node.dtype, shape := self._scope.shape(node.shape))
        contents = np.frombuffer(node.data, buffer.numpy_dtype).reshape(buffer.shape)
        return Tensor(self._program.add("constant", Buffer.of(contents)), node.dtype, shape)

    def _apply(self, name: str, callee: TvmNode, operands: Sequence[TvmNode], types: Sequence[TvmNode]) -> Any:
        program, operator = self._program, expect(callee, Callee).name
        if isinstance(callee, GlobalVar):
            return self._call_global(operator, list(map(self._evaluate, operands)))
        if operator.startswith(_IGNORED):
            return None
        if operator == "call_tir":
            outputs = self._outputs(name, types[0])
            inputs, *sizes = map(self._evaluate, operands[1:])
            function = expect(operands[0], GlobalVar)
            self._call_global(function.name, [*inputs, *tensors_in(outputs), *(n for each in sizes for n in each)])
            return outputs
        if operator in ("call_pure_packed", "call_inplace_packed"):
            return self._apply(name, operands[0], operands[1:], types)
        if operator == "call_dps_packed":
            outputs = self._outputs(name, types[0])
            self._call_packed(name, expect(operands[0], Callee).name, [*self._evaluate(operands[1]), outputs])
            return outputs
        if (packed := OPERATORS.get(operator, operator)) in self._recorded.names:
            return self._call_packed(name, packed, list(map(self._evaluate, operands)))
        if operator not in _BUILT_IN:
            raise CannotRun(f"R.{operator}" if isinstance(callee, Op) else f"the packed function {operator}")
        first, *rest = map(self._evaluate, operands)
        if operator == "builtin.alloc_tensor":
            return program.allocate(name, rest[0], tuple(first))
        if operator.endswith("alloc_storage"):
            return program.allocate(name, "uint8", tuple(first))
        if operator.endswith("alloc_tensor"):
            offset, shape, dtype = rest[:3]
            tensor = program.view(name, Tensor(first.buffer, dtype, tuple(shape)), offset)
            return self._owners.setdefault(tensor.buffer, tensor)
        if operator.endswith("reshape"):
            tensor = program.view(name, Tensor(first.buffer, first.dtype, tuple(rest[0])))
            if first.buffer in self._owners:
                self._owners[tensor.buffer] = self._owners[first.buffer]
            return tensor
        return list(first.shape) if operator.endswith("shape_of") else first

    def _call_packed(self, name: str, function: str, operands: list[Any]) -> Any:
        program, (index, call) = self._program, self._recorded.take(function, operands)
        inputs = self._packed_inputs[index] = []
        tensors = list(tensors_in(tuple(operands)))
        for tensor in (each for each, is_read in zip(tensors, call.reads, strict=True) if is_read):
            inputs.append(program.allocate(f"{tensor.buffer} as given", tensor.dtype, tensor.shape))
            self._call_kernels(function, copying(tensor.dtype, tensor.shape), [tensor, inputs[-1]])
        for tensor, left in zip(tensors, call.writes, strict=True):
            if left and (left.dtype, left.shape) != (tensor.dtype, tensor.shape):
                raise CannotRun(f"a call of {function} with another type of output than was recorded")
            if left:
                self._call_kernels(function, copying(tensor.dtype, tensor.shape), [program.view(name, left), tensor])
        return passed(program, name, call.result)

    def _call_in_place(self, name: str, call: RelaxCall) -> Any:
        """Each output is the input of that index, or with -1 a new tensor."""
        function, inputs, (type_,) = expect(call.operands[0], GlobalVar), self._evaluate(call.operands[1]), call.types
        types = zip(call.in_place, type_.fields if isinstance(type_, TupleType) else [type_], strict=True)
        outputs = [inputs[at] if at >= 0 else self._outputs(name, each) for at, each in types]
        new = (each for at, each in zip(call.in_place, outputs, strict=True) if at < 0)
        self._call_global(function.name, [*inputs, *new])
        return tuple(outputs) if isinstance(type_, TupleType) else outputs[0]

    def _outputs(self, name: str, type_: TvmNode) -> Any:
        if isinstance(type_, TupleType):
            return tuple(self._outputs(name, each) for each in type_.fields)
        tensor = expect(type_, TensorType)
        return self._program.allocate(name, tensor.dtype, self._scope.shape(tensor.shape))

    def _call_global(self, name: str, arguments: list[Any]) -> Any:
        if isinstance(function := self._program.stage.functions[name], RelaxFunction):
            return self.call(function, arguments)
        function = expect(function, PrimFunc)
        if is_call(function.body, "ret"):  # ComputePrimValue makes a function of each scalar's formula.
            return HostScope(dict(zip(function.parameters, arguments, strict=True))).evaluate(*function.body.operands)
        self._call_kernels(name, function, arguments)
        return None

    def _call_kernels(self, name: str, function: PrimFunc, arguments: list[Any]) -> None:
        program, first = self._program, len(self._program.kernels)
        program.call(function, arguments)
        written = {each for kernel in program.kernels[first:] for each in kernel.launch.writes}
        planned = [each for each in tensors_in(tuple(arguments)) if each.buffer in self._owners]
        for tensor in sorted(planned, key=lambda each: each.buffer not in written):
            owner, storage = self._owners[tensor.buffer], program.memory_of(tensor).memory or ""
            last = self._bytes_hold.get(storage, owner)
            if tensor.buffer in written:
                self._bytes_hold[storage] = owner
            elif last != owner and program.span(last.buffer).overlaps(program.span(owner.buffer)):
                program.clobbers.append(Clobber(owner.buffer, last.buffer, storage, name))


_BUILT_IN = (
    *("builtin.alloc_tensor", "memory.alloc_storage", "memory.alloc_tensor", "vm.alloc_storage", "vm.alloc_tensor"),
    *("reshape", "vm.builtin.reshape", "shape_of", "vm.builtin.shape_of", *_UNCHANGED),
)


def passed(program: Program, name: str, argument: Any) -> Any:
    """An Argument as a graph holds it: a tuple is a tuple, and only a shape is a list."""
    if isinstance(argument, list) and not all(isinstance(each, int) for each in argument):
        return tuple(passed(program, f"{name}{at}", each) for at, each in enumerate(argument))
    return program.view(name, argument) if isinstance(argument, Tensor) else argument


def tensors_in(value: Any) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, tuple):
        for each in value:
            yield from tensors_in(each)
