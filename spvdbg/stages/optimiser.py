"""A shader as each pass of spirv-opt leaves it."""

import re
import shutil
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from spvdbg.errors import SpvdbgError
from spvdbg.spirv.instruction import Instruction
from spvdbg.spirv.module import Module
from spvdbg.toolchain import spirv_tools
from spvdbg.toolchain.programs import attempt, find
from spvdbg.toolchain.spirv_tools import Version

_HEADING = re.compile(r"^; IR (?:before pass (\S+)|after last pass)\s*$", re.MULTILINE)


@dataclass(frozen=True)
class OptimiserStage:
    name: str
    """Of the pass that left it, as spirv-opt's flag has it. Empty for the unoptimised shader."""
    listing: str = field(repr=False)
    version: Version

    @cached_property
    def shader(self) -> Module:
        return Module.from_binary(spirv_tools.assemble(self.listing, self.version))

    def line_of(self, instruction: Instruction) -> str:
        """The one with that id, where types and constants go by their names. Empty if there is none."""
        found = re.search(rf"%{instruction.result} = .*", self.listing)
        return found[0] if found else ""


def optimiser_stages(command: Sequence[str], unoptimised: Module) -> list[OptimiserStage]:
    """`command` is spirv-opt and its flags. A pass that changes nothing gives no stage."""
    if not command or (command[0] != "spirv-opt" and not shutil.which(command[0])):
        name = command[0] if command else ""
        raise SpvdbgError(f'--optimiser: {name!r} is no program. Give spirv-opt with its flags: "spirv-opt -O".')
    if "-o" in command:
        raise SpvdbgError("--optimiser names files. Leave them out: spvdbg gives it the --good shader.")
    program = find("spirv-opt") if command[0] == "spirv-opt" else str(Path(shutil.which(command[0]) or "").absolute())
    with tempfile.TemporaryDirectory(prefix="spvdbg-") as folder:
        done = attempt(
            program, *command[1:], "--print-all", "-", "-o", Path(folder, "out.spv"), stdin=unoptimised.binary
        )
    _, *parts = _HEADING.split(done.stderr)
    names, listings = parts[::2], [each.strip() for each in parts[1::2]]
    if done.status:
        complaint = done.stderr.rpartition("\n")[2].rstrip(".") or f"status {done.status}"
        during = f" in its pass {names[-1]}" if names and names[-1] else ""
        raise SpvdbgError(f"--optimiser fails on the good shader{during}: {complaint}. Check its flags.")
    if len(names) < 2:
        raise SpvdbgError('--optimiser runs no pass. Give spirv-opt with its flags: "spirv-opt -O".')
    stages = [OptimiserStage("", listings[0], unoptimised.version)]
    for name, listing in zip(names, listings[1:], strict=False):
        if listing != stages[-1].listing:
            stages.append(OptimiserStage(name.partition("=")[0], listing, unoptimised.version))
    return stages
