"""How a device divides a workgroup into subgroups, and whether its built-ins say so truthfully."""

from dataclasses import dataclass, replace

import numpy as np

from spvdbg.case.arrays import Array
from spvdbg.case.buffers import Buffer
from spvdbg.case.model import Case
from spvdbg.case.steps import Launch
from spvdbg.devices.device import Device
from spvdbg.spirv.glsl.convert import compile_glsl
from spvdbg.spirv.module import Module

_REPORTER = """#version 450
#extension GL_KHR_shader_subgroup_basic : require
layout(local_size_x = {}, local_size_y = {}, local_size_z = {}) in;
layout(binding = 0) buffer Seen {{ uvec4 seen[]; }};
void main() {{
    seen[gl_LocalInvocationIndex] = uvec4(gl_SubgroupID, gl_NumSubgroups, gl_SubgroupInvocationID, gl_SubgroupSize);
}}"""


@dataclass(frozen=True, eq=False)
class Subgroups:
    """What each invocation is told, by LocalInvocationIndex."""

    ids: Array
    counts: Array
    lanes: Array
    sizes: Array

    def are_consecutive(self, size: int) -> bool:
        """Runs of so many local indices, as on the reference executor."""
        ids, lanes = np.divmod(np.arange(len(self.ids)), size)
        same = (self.ids == ids) & (self.lanes == lanes) & (self.sizes == size) & (self.counts == ids[-1] + 1)
        return bool(same.all())

    def broken_guarantees(self) -> dict[str, str]:
        """By the built-in concerned, in words."""
        broken: dict[str, str] = {}
        if (outside := self.ids >= self.counts).any():
            at = outside.argmax()
            said = f"invocation {at} has SubgroupId {self.ids[at]}, and NumSubgroups is {self.counts[at]}"
            broken |= dict.fromkeys(("SubgroupId", "NumSubgroups"), said)
        elif (count := int(self.counts.max())) * int(self.sizes.max()) < len(self.ids):
            broken["NumSubgroups"] = f"NumSubgroups is {count}, which can't hold {len(self.ids)} invocations"
        if (outside := self.lanes >= self.sizes).any():
            broken["SubgroupLocalInvocationId"] = f"invocation {outside.argmax()} has a lane past SubgroupSize"
        if len({*zip(self.ids.tolist(), self.lanes.tolist(), strict=True)}) < len(self.ids):
            broken.setdefault("SubgroupId", "two invocations have the same SubgroupId and SubgroupLocalInvocationId")
        return broken


def uses_subgroups(module: Module) -> bool:
    return any(each.startswith(("GroupNonUniform", "Subgroup")) for each in module.capabilities)


def subgroups_of(alone: Case, device: Device) -> Subgroups | None:
    """Asks with a shader of the same workgroup size."""
    launch = alone.launches[0]
    shader = Module.from_binary(compile_glsl(_REPORTER.format(*launch.interface.workgroup_size), (1, 3))[0])
    asking = Launch(shader, "main", (1, 1, 1), ("seen",))
    asking = replace(
        asking,
        subgroup_size=launch.subgroup_size,
        full_subgroups=launch.full_subgroups,
        varying_subgroups=launch.varying_subgroups,
    )
    case = Case({"seen": Buffer("uint32", (launch.interface.invocations, 4))}, (asking,), enabled=alone.enabled)
    outcome = device.run(case, checks=False)
    return Subgroups(*outcome.buffers["seen"].T) if outcome.ok else None
