"""Where the errors of values in memory are kept."""

from collections.abc import Callable

from spvdbg.devices.reference.arena import Arena, ArenaSlot, Memory
from spvdbg.devices.reference.errors.error import OPEN, Error, as_bits, cause_of, from_bits
from spvdbg.devices.reference.ir import Node
from spvdbg.devices.reference.plan import Access, Region
from spvdbg.precision.stored import CAUSE_BITS, FORMAT_NUMBERS, ORIGIN_BYTES, PLACE_BITS, Cause

STRAY_FIELDS = ("likely", "worst", "overwrites")
"""Each is the cause, or 0, of a write that may have gone elsewhere in a buffer, or have been added or left out."""


def has_planes(region: Region) -> bool:
    """Its errors are kept as `StoredErrors` has them. Where each byte has one type, they are kept as they are."""
    return not region.has_one_type


class Shadows:
    def __init__(self, arena: Arena, finds_culprits: bool) -> None:
        self._arena, self._finds_culprits = arena, finds_culprits
        self._memories: dict[tuple[Region, str], Memory] = {}

    def _place(self, access: Access, part: str, scale: Callable[[int], int]) -> ArenaSlot:
        region = access.region
        if (region, part) not in self._memories:
            self._memories[region, part] = (
                self._arena.external(f"{part}{region.slot}")
                if region.kind == "buffer"
                else self._arena.reserve(
                    scale(region.cells * region.granule), fill=0, per_lane=region.kind == "private"
                )
            )
        return ArenaSlot(self._memories[region, part], scale(access.stride), scale(access.offset))

    def _cell(self, access: Access, part: str, cell_bytes: int) -> ArenaSlot:
        return self._place(access, part, lambda count: count // access.region.granule * cell_bytes)

    def _plane(self, access: Access, part: str) -> ArenaSlot:
        return self._place(access, part, lambda count: count * (ORIGIN_BYTES if part == "origins" else 1))

    def load(self, access: Access, index: Node, guard: Node, like: Node) -> Error:
        """From planes, a float's error comes in steps."""
        none = Error.none(index.builder)
        if not has_planes(access.region):
            parts = zip(Error._fields[: 3 if like.is_float else 4], none, strict=False)
            found = [self._cell(access, part, each.bits // 8).load(each.type, index, guard) for part, each in parts]
            return Error(*found, *none[len(found) :])
        type_ = f"i{like.bits}"
        likely, worst, tags = (self._plane(access, e).load(type_, index, guard) for e in ("likely", "worst", "tags"))
        tag = tags.resized("i8").resized("i32")
        cause = tag & (1 << CAUSE_BITS) - 1
        origin = cause << PLACE_BITS
        if self._finds_culprits:
            origin |= self._plane(access, "origins").load("i32", index, guard) & (1 << PLACE_BITS) - 1
        # Another order may have put another value here.
        is_misplaced = cause.eq(Cause.ATOMIC_ORDER)
        return Error(from_bits(likely), is_misplaced.choose(OPEN, from_bits(worst)), origin, tag >> CAUSE_BITS)

    def was_ordered(self, access: Access, index: Node, guard: Node) -> Node:
        """Whether the order of atomics has already decided something about this element of a buffer."""
        return (self._plane(access, "tags").load("i8", index, guard) & (1 << CAUSE_BITS) - 1).eq(Cause.ATOMIC_ORDER)

    def store(self, access: Access, index: Node, guard: Node, like: Node, error: Error) -> None:
        if not has_planes(access.region):
            for part, each in zip(Error._fields[: 3 if like.is_float else 4], error, strict=False):
                self._cell(access, part, each.bits // 8).store(index, guard, each)
            return
        type_ = f"i{like.bits}"
        plain = FORMAT_NUMBERS[access.dtype if "float" in access.dtype else f"int{like.bits}"]
        format_ = error.format.eq(0).choose(plain, error.format)
        tags = (format_ << CAUSE_BITS | cause_of(error.origin)).resized(type_) * (((1 << like.bits) - 1) // 0xFF)
        self._plane(access, "tags").store(index, guard, tags)
        self._plane(access, "likely").store(index, guard, as_bits(error.likely, type_))
        self._plane(access, "worst").store(index, guard, as_bits(error.worst, type_))
        if self._finds_culprits:
            self._plane(access, "origins").store(index, guard, error.origin)

    def stray(self, region: Region, field: str, when: Node, origin: Node) -> None:
        if not when.is_always(0):
            place = ArenaSlot(self._arena.external(f"strays{region.slot}"), 4, 4 * STRAY_FIELDS.index(field))
            place.store(when.builder.zero, when, origin)
