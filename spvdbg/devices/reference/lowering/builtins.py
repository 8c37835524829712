"""The built-in input variables."""

from collections.abc import Callable

from spvdbg import limits
from spvdbg.devices.reference.ir import Node
from spvdbg.devices.reference.lowering.context import Context, Value


def subgroup_lane(c: Context) -> Node:
    return c.invocation() % _run_length(c) % c.plan.subgroup_size


def subgroup_members(c: Context) -> Node:
    """How many lanes of this invocation's subgroup are filled."""
    left = subgroup_lane(c) - c.invocation() % _run_length(c) + _run_length(c)
    return left.apply("llvm.smin", c.plan.subgroup_size)


def _run_length(c: Context) -> int:
    """So many consecutive invocations are divided into subgroups, of which the last may be partial."""
    return c.interface.workgroup_size[0] if "row-subgroups" in c.plan.quirks else c.interface.invocations


def _subgroups_in_a_run(c: Context) -> int:
    return -(-_run_length(c) // c.plan.subgroup_size)


def _subgroup_id(c: Context) -> Node:
    run, within = c.invocation() // _run_length(c), c.invocation() % _run_length(c)
    return run * _subgroups_in_a_run(c) + within // c.plan.subgroup_size


def lane_mask(c: Context, included: Callable[[int], Node]) -> Value:
    """Four words with a bit for each lane of the subgroup."""
    words = [c.builder.zero] * 4
    for lane in range(c.plan.subgroup_size):
        words[lane // 32] |= included(lane).resized("i32") << lane % 32
    return tuple(words)


def _local_id(c: Context) -> Value:
    width, height, _ = c.interface.workgroup_size
    row = c.invocation(any_in_step=width % c.plan.width == 0) // width
    return c.invocation() % width, row % height, row // height


def _workgroup_id(c: Context) -> Value:
    counts = c.plan.shape.groups if c.plan.shape else (limits.WORKGROUPS.most,) * 3
    ids = (c.field(f"group_{axis}").resized("i32") for axis in "xyz")
    own = tuple(c.builder.bounded(id_, 0, max(count - 1, 0)) for id_, count in zip(ids, counts, strict=True))
    if not c.plan.has_first_group:
        return own
    return tuple(id_ + c.field(f"first_group_{axis}").resized("i32") for id_, axis in zip(own, "xyz", strict=True))


def _global_id(c: Context) -> Value:
    axes = zip(_workgroup_id(c), c.interface.workgroup_size, _local_id(c), strict=True)
    return tuple(group * size + local for group, size, local in axes)


def _numbers(c: Context, *numbers: int) -> Value:
    return tuple(c.builder.const("i32", each) for each in numbers)


BUILT_INS: dict[str, Callable[[Context], Value]] = {
    "LocalInvocationIndex": lambda c: (c.invocation(),),
    "LocalInvocationId": _local_id,
    "WorkgroupId": _workgroup_id,
    "GlobalInvocationId": _global_id,
    "NumWorkgroups": lambda c: tuple(c.field(f"groups_{axis}").resized("i32") for axis in "xyz"),
    "WorkgroupSize": lambda c: _numbers(c, *c.interface.workgroup_size),
    "SubgroupSize": lambda c: _numbers(c, c.plan.subgroup_size),
    "NumSubgroups": lambda c: _numbers(c, c.interface.invocations // _run_length(c) * _subgroups_in_a_run(c)),
    "SubgroupId": lambda c: (_subgroup_id(c),),
    "SubgroupLocalInvocationId": lambda c: (subgroup_lane(c),),
    "SubgroupEqMask": lambda c: lane_mask(c, lambda lane: subgroup_lane(c).eq(lane)),
    "SubgroupGeMask": lambda c: lane_mask(c, lambda lane: subgroup_lane(c) <= lane),
    "SubgroupGtMask": lambda c: lane_mask(c, lambda lane: subgroup_lane(c) < lane),
    "SubgroupLeMask": lambda c: lane_mask(c, lambda lane: subgroup_lane(c) >= lane),
    "SubgroupLtMask": lambda c: lane_mask(c, lambda lane: subgroup_lane(c) > lane),
}
