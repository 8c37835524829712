"""Which face of a cube a direction meets, and where."""

from collections.abc import Sequence

from spvdbg.devices.reference.ir import Node
from spvdbg.devices.reference.lowering.composites import picked
from spvdbg.devices.reference.lowering.context import Context, Value


def _on_face(x: Node, y: Node, z: Node) -> tuple[Node, Node, Node, Node]:
    """The face, the two coordinates along it, and the distance to it. All may be floats, or all integers."""
    is_z = (abs(z) >= abs(x)) & (abs(z) >= abs(y))
    is_y = ~is_z & (abs(y) >= abs(x))
    major = is_z.choose(z, is_y.choose(y, x))
    is_back = major < 0
    across = is_z.choose(is_back.choose(-x, x), is_y.choose(x, is_back.choose(z, -z)))
    down = is_y.choose(is_back.choose(-z, z), -y)
    first = is_z.choose(x.builder.const("i32", 4), is_y.choose(x.builder.const("i32", 2), 0))
    return is_back.choose(first + 1, first), across, down, abs(major)


def projected(c: Context, direction: Sequence[Node]) -> tuple[Node, Value]:
    """The face, and the normalized coordinates on it."""
    face, *along, distance = _on_face(*direction)
    floats = c.floats
    return face, tuple(floats.add(floats.multiply(floats.divide(each, distance), 0.5), 0.5) for each in along)


def across_edges(face: Node, place: Sequence[Node], size: Node) -> tuple[Node, list[Node]]:
    """For a texel that may lie just past its face: the face that has it, and its place there."""
    # These count half texels from the middle of the cube.
    across, down = (each * 2 + 1 - size for each in place)
    direction = (
        picked((size, -size, across, across, across, -across), face),
        picked((-down, -down, size, -size, -down, -down), face),
        picked((-across, across, down, -down, size, -size), face),
    )
    found, *along, _ = _on_face(*direction)
    return found, [(each + size - 1).apply("ashr", 1) for each in along]
