"""Turns a call of a Relax function into launches, with tensors placed in memory as the function says."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from spvdbg.case.buffers import Buffer
from spvdbg.stages.nodes import CannotRun, Node
from spvdbg.stages.program import Clobber, Program, typed
from spvdbg.stages.saved import Tensor
from spvdbg.stages.scope import Scope

_IGNORED = ("memory.kill_", "vm.kill_object", "null_value", "vm.builtin.check_", "vm.builtin.null_value")
_UNCHANGED = ("builtin.stop_lift_params", "hint_on_device")


class Graph:
    def __init__(self, program: Program) -> None:
        self._program = program
        self._values: dict[Node, Any] = {}
        self._scope = Scope()
        self._bytes_hold: dict[str, Tensor] = {}
        """For each storage, the tensor in it that was last written."""
        self._owners: dict[str, Tensor] = {}
        """By its buffer, the tensor that each is another shape of."""

    def call(self, function: Node, arguments: Sequence[Any]) -> Any:
        parameters, body = function.children
        outer, self._scope = self._scope, Scope()
        for parameter, argument in zip(parameters.children, arguments, strict=True):
            self._bind(parameter, argument)
        result, self._scope = self._evaluate(body), outer
        return result

    def _bind(self, variable: Node, value: Any) -> None:
        self._values[variable] = value
        if isinstance(value, int | float):
            self._scope.numbers[variable] = value
        for type_ in variable.children:
            self._scope.match(
                type_.children, value.shape if isinstance(value, Tensor) else value if type(value) is list else ()
            )

    def _evaluate(self, node: Node, name: str = "tensor") -> Any:
        self._program.step()
        children = node.children
        if node in self._values:
            return self._values[node]
        if node.kind == "Seq":
            for variable, value in (each.children for each in children[:-1]):
                self._bind(variable, self._evaluate(value, variable.name))
            return self._evaluate(children[-1])
        if node.kind == "If":
            return self._evaluate(children[1 if self._holds(self._evaluate(children[0])) else 2], name)
        if node.kind == "Tuple":
            return tuple(map(self._evaluate, children))
        if node.kind == "Item":
            return self._evaluate(children[0])[node.number]
        if node.kind == "Shape":
            return list(self._scope.shape(children))
        if node.kind == "String":
            return node.name
        if node.kind == "Constant":
            return self._values.setdefault(node, self._constant(node))
        if node.kind == "Apply" and children[0].name == "call_tir_inplace":
            return self._call_in_place(
                name, list(map(int, node.name.split())), children[1].children, children[2].children[0]
            )
        if node.kind == "Apply":
            return self._apply(name, children[0], children[1].children, children[2].children)
        return self._scope.evaluate(node)

    def _holds(self, condition: Any) -> bool:
        """Launches are only listed here, so what they write is not known yet."""
        if not isinstance(condition, Tensor):
            return bool(condition)
        case = self._program.case
        written = (name for launch in case.launches for name in launch.writes)
        if any(case.span(name).overlaps(case.span(condition.buffer)) for name in written):
            raise CannotRun("a branch on a value that a kernel computes")
        return bool(case.buffers[condition.buffer].contents().all())

    def _constant(self, node: Node) -> Tensor:
        buffer = typed(node.dtype, shape := self._scope.shape(node.children))
        assert isinstance(node.value, bytes)
        contents = np.frombuffer(node.value, buffer.numpy_dtype).reshape(buffer.shape)
        return Tensor(self._program.add("constant", Buffer.of(contents)), node.dtype, shape)

    def _apply(self, name: str, callee: Node, operands: Sequence[Node], types: Sequence[Node]) -> Any:
        program, operator = self._program, callee.name
        if callee.kind == "Global":
            return self._call_global(operator, list(map(self._evaluate, operands)))
        if operator.startswith(_IGNORED):
            return None
        if operator == "call_tir":
            outputs = self._outputs(name, types[0])
            inputs, *sizes = map(self._evaluate, operands[1:])
            self._call_global(operands[0].name, [*inputs, *tensors_in(outputs), *(n for each in sizes for n in each)])
            return outputs
        if operator == "call_pure_packed":
            return self._apply(name, operands[0], operands[1:], types)
        if operator not in _BUILT_IN:
            raise CannotRun(f"R.{operator}" if callee.kind == "Op" else f"the packed function {operator}")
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

    def _call_in_place(self, name: str, reused: list[int], operands: Sequence[Node], type_: Node) -> Any:
        """Each output is the input of that index, or with -1 a new tensor."""
        inputs, types = self._evaluate(operands[1]), type_.children if type_.kind == "TupleType" else [type_]
        outputs = [inputs[at] if at >= 0 else self._outputs(name, each) for at, each in zip(reused, types, strict=True)]
        self._call_global(
            operands[0].name, [*inputs, *(each for at, each in zip(reused, outputs, strict=True) if at < 0)]
        )
        return tuple(outputs) if type_.kind == "TupleType" else outputs[0]

    def _outputs(self, name: str, type_: Node) -> Any:
        if type_.kind == "TupleType":
            return tuple(self._outputs(name, each) for each in type_.children)
        return self._program.allocate(name, type_.dtype, self._scope.shape(type_.children))

    def _call_global(self, name: str, arguments: list[Any]) -> Any:
        program = self._program
        if (function := program.stage.functions[name]).kind == "Function":
            return self.call(function, arguments)
        first = len(program.kernels)
        program.call(name, arguments)
        written = {each for kernel in program.kernels[first:] for each in kernel.launch.writes}
        planned = [each for each in tensors_in(tuple(arguments)) if each.buffer in self._owners]
        for tensor in sorted(planned, key=lambda each: each.buffer not in written):
            owner, storage = self._owners[tensor.buffer], program.memory_of(tensor).memory or ""
            last = self._bytes_hold.get(storage, owner)
            if tensor.buffer in written:
                self._bytes_hold[storage] = owner
            elif last != owner and program.span(last.buffer).overlaps(program.span(owner.buffer)):
                program.clobbers.append(Clobber(owner.buffer, last.buffer, storage, name))
        return None


_BUILT_IN = (
    *("builtin.alloc_tensor", "memory.alloc_storage", "memory.alloc_tensor", "vm.alloc_storage", "vm.alloc_tensor"),
    *("reshape", "vm.builtin.reshape", "shape_of", "vm.builtin.shape_of", *_UNCHANGED),
)


def tensors_in(value: Any) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, tuple):
        for each in value:
            yield from tensors_in(each)
