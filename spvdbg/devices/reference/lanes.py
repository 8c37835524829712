"""Keeps an index that runs along a vector's lanes in the form `start + lane_offset`.

Its accesses then need no gathers, and its quotient by a multiple of the width is seen to be the same in all lanes.
"""

from spvdbg.devices.reference.ir import Builder, Node

_DEEPEST = 8


def start_of(node: Node) -> Node | None:
    """Its value in the first lane, if it is known to rise by one from lane to lane."""
    if node.op == "lane_offset":
        return node.like(0)
    return node.args[0] if node.op == "add" and node.args[1].op == "lane_offset" else None


def _is_multiple(node: Node, width: int, depth: int = _DEEPEST) -> bool:
    if node.op in ("const", "first_lane"):
        return node.op == "first_lane" or node.low % width == 0
    parts = (depth > 0 and _is_multiple(each, width, depth - 1) for each in node.args)
    return any(parts) if node.op == "mul" else node.op in ("add", "urem", "sext", "zext") and all(parts)


class LaneBuilder(Builder):
    def __init__(self, width: int) -> None:
        self._width = width
        super().__init__()

    def lane_offset(self, type_: str) -> Node:
        """A lane's number within its vector."""
        offset = self.pure("lane_offset", type_)
        offset.low, offset.high = 0, self._width - 1
        return offset

    def _simplified(self, op: str, type_: str, args: tuple[Node, ...]) -> Node | None:
        found = super()._simplified(op, type_, args)
        return found if found or self._width == 1 else self._rearranged(op, type_, args, self._width)

    def _rearranged(self, op: str, type_: str, args: tuple[Node, ...], width: int) -> Node | None:
        """The same value, with the offset outermost or gone."""
        if op == "urem" and args[1].is_always(width) and _is_multiple(args[0], width):
            return args[0].like(0)
        if op == "add" and args[1].op == "lane_offset":
            return None
        if op == "add" and start_of(args[0]) is None:
            args = args[::-1]
        if not args or (start := start_of(args[0])) is None:
            return None
        offset, is_aligned = self.lane_offset, _is_multiple(start, width)
        if op == "add":
            return None if start_of(args[1]) else start + args[1] + offset(type_)
        if op in ("sext", "zext") and (is_aligned or 0 <= start.low <= start.high < args[0].high):
            return start.cast(op, type_) + offset(type_)
        if op in ("udiv", "urem") and is_aligned and args[1].op == "const" and _is_multiple(args[1], width):
            return start.apply(op, args[1]) + (offset(type_) if op == "urem" else 0)
        return None
