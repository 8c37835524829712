"""Where the invocations of a workgroup may go different ways."""

from collections.abc import Iterable
from functools import cached_property

from spvdbg.spirv.analysis.flow import BasicBlock, Function, flow_of
from spvdbg.spirv.analysis.pointers import root_of
from spvdbg.spirv.analysis.slicer import Slicer
from spvdbg.spirv.builtins import builtin_variables
from spvdbg.spirv.module import Module

_SAME_IN_A_WORKGROUP = {"WorkgroupId", "NumWorkgroups", "SubgroupSize", "NumSubgroups"}
_PER_INVOCATION = ("Function", "Private")


class Uniformity:
    """Where a whole workgroup is together, as far as can be told. Trust it only as far as a run confirms it."""

    def __init__(self, module: Module) -> None:
        self._module = module
        self._flow = flow_of(module)
        self._slicer = Slicer(module)

    @cached_property
    def divergent(self) -> set[int]:
        """The headers of the selections and loops in which invocations may diverge."""
        module = self._module
        sources = {id_ for name, id_ in builtin_variables(module).items() if name not in _SAME_IN_A_WORKGROUP}
        sources |= {each.result or 0 for each in module.instructions if each.opcode.startswith(("OpAtomic", "OpGroup"))}
        while True:
            reached = self._slicer.forward((module.positions[id_] for id_ in sources if id_), through=self._can_vary)
            varying = sources | {module.instructions[position].result or 0 for position in reached}
            headers = {
                header for function in self._flow.functions.values() for header in self._diverging(function, varying)
            }
            if (chosen := self._chosen_inside(headers)) <= varying:
                return headers
            sources = varying | chosen

    def _can_vary(self, position: int) -> bool:
        """Memory that is shared holds the same for all."""
        each = self._module.instructions[position]
        return each.opcode != "OpVariable" or each.operands[0] in _PER_INVOCATION

    def _diverging(self, function: Function, varying: set[int]) -> Iterable[int]:
        for block in function.blocks.values():
            branch = self._module.instructions[block.end]
            if branch.opcode in ("OpBranchConditional", "OpSwitch") and branch.operands[0] in varying:
                # With no merge of its own, it leaves or continues the loop around it.
                loops = (each for each in function.headers_around(block.label) if each.is_loop_header)
                yield block.label if block.merge else next(loops, block).label

    def _chosen_inside(self, headers: set[int]) -> set[int]:
        """Phis and variables whose value depends on which way an invocation went."""
        module, chosen = self._module, set()
        merges = {
            block.merge.id_at(0)
            for function in self._flow.functions.values()
            for block in function.blocks.values()
            if block.merge and block.label in headers
        }
        for position, each in module.find("OpPhi", "OpStore"):
            function, block = self._flow.locate(position)
            if each.opcode == "OpPhi" and block.label in merges:
                chosen.add(each.result or 0)
            elif each.opcode == "OpStore":
                target = self._slicer.memory(root_of(module, each.id_at(0)))
                is_own = module.type_of(target).storage in _PER_INVOCATION
                if is_own and any(header.label in headers for header in function.headers_around(block.label)):
                    chosen.add(target)
        return chosen

    def divergent_around(self, position: int) -> list[BasicBlock]:
        """Innermost first."""
        function, block = self._flow.locate(position)
        return [each for each in function.headers_around(block.label) if each.label in self.divergent]

    def barrier_point(self, position: int, apart_from: int | None = None) -> int:
        """The nearest place before an instruction that all invocations reach together.

        It is also moved out of the loops that the instruction at `apart_from` isn't in, to be met less often.
        """
        function, block = self._flow.locate(position)
        other = None if apart_from is None else self._flow.locate(apart_from)[1].label
        for header in function.headers_around(block.label):
            if header.label in self.divergent or (other is not None and not function.encloses(header, other)):
                position = (
                    function.blocks[function.dominator[header.label]].tail if header.is_loop_header else header.tail
                )
        return position
