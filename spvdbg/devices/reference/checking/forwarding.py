"""Keeps a block's local variables out of memory. An unrolled kernel is then much quicker to compile."""

from collections import defaultdict

from spvdbg.devices.reference.ir import Builder, Node
from spvdbg.devices.reference.plan import Region


def is_fixed(access: Node) -> bool:
    """Whether a read or a write is of the invocation's own memory, at a constant address."""
    builder = access.builder
    return access.detail.region.kind == "private" and access.args[0] is builder.zero and access.args[1] is builder.true


def forward_writes(builder: Builder) -> None:
    for block in builder.blocks:
        unread: dict[Region, dict[int, Node]] = defaultdict(dict)
        overwritten = set()
        for node in block.nodes:
            if node.op not in ("read", "write"):
                continue
            writes, offset = unread[node.detail.region], node.detail.offset
            if not is_fixed(node):
                writes.clear()
            elif node.op == "write":
                overwritten.add(writes.get(offset))
                writes[offset] = node
            elif offset in writes:
                node.become(writes[offset].args[2])
        block.nodes = [each for each in block.nodes if each not in overwritten]
