"""Turns local variables into values. A loop's counter is then seen to be the same in all the lanes of a vector."""

from spvdbg.devices.reference.checking.forwarding import is_fixed
from spvdbg.devices.reference.checking.undefined.taint import maybe_unwritten
from spvdbg.devices.reference.ir import Block, Builder, Node
from spvdbg.devices.reference.plan import Region

Scalar = tuple[Region, int]
_MOST_WORK = 5_000_000


def _scalar(access: Node) -> Scalar:
    return access.detail.region, access.detail.offset


def _promotable(builder: Builder) -> set[Node]:
    """The accesses to those that are never indexed, and never read before they are written."""
    accesses = [node for block in builder.blocks for node in block.nodes if node.op in ("read", "write")]
    doubtful = maybe_unwritten(builder)
    staying = {each.detail.region for each in accesses if not is_fixed(each) or each in doubtful}
    return {each for each in accesses if not (each.detail.region in staying or each.detail.region.starts_defined)}


def promote_variables(builder: Builder) -> None:
    accesses = _promotable(builder)
    if len(set(map(_scalar, accesses))) * len(builder.blocks) > _MOST_WORK:
        return
    loops = {each.header: each for each in builder.loops}
    after: dict[Block, dict[Scalar, Node]] = {}
    phis: list[tuple[Block, Scalar, Node]] = []
    for block in builder.blocks:
        first, *others = [after[each] for each in block.predecessors if each in after] or [{}]
        held = {scalar: value for scalar, value in first.items() if all(scalar in each for each in others)}
        inside = (node for each in builder.inside(loops[block]) for node in each.nodes) if block in loops else ()
        changing = {_scalar(node) for node in inside if node in accesses and node.op == "write"}
        for scalar, value in held.items() if changing or others else ():
            if scalar in changing or any(each[scalar] is not value for each in others):
                held[scalar] = Node(builder, "phi", value.type, ())
                phis.append((block, scalar, held[scalar]))
        for node in (each for each in block.nodes if each in accesses):
            if node.op == "write":
                held[_scalar(node)] = node.args[2].original
            else:
                node.become(held[_scalar(node)])
        block.nodes = [each for each in block.nodes if not (each in accesses and each.op == "write")]
        after[block] = held
    for block, scalar, phi in phis:
        phi.args = tuple(after[each][scalar] for each in block.predecessors)
        block.phis.append(phi)
