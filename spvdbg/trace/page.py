"""Reads the events that one run recorded."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import NamedTuple

import numpy as np

from spvdbg.case.arrays import Array, is_poison
from spvdbg.case.model import Case
from spvdbg.precision.grading import error_of
from spvdbg.precision.stored import CAUSE_BITS, StoredErrors
from spvdbg.rewrite.instrument.instrumenter import is_numeric
from spvdbg.spirv.analysis.flow import culprit_id
from spvdbg.spirv.analysis.pointers import PointerPath, accessed, follow, is_pointer, member_of, variable_name
from spvdbg.spirv.reflect import Triple
from spvdbg.spirv.types import Type
from spvdbg.trace.element import Element
from spvdbg.trace.recorder import COUNT, EPOCH, HEADER_ROWS, HIGH, LOW, SETTINGS, START, TAG
from spvdbg.trace.result import Step
from spvdbg.trace.sites import Kind, TraceSite, watched_type


class Moment(NamedTuple):
    """Sorts in an order in which the workgroup could have run."""

    epoch: int
    turn: int
    """Among the invocation's events on this page."""
    invocation: int
    """Among those on this page."""


class EventErrors(NamedTuple):
    likely: Array
    worst: Array
    causes: Array


class TracePage:
    def __init__(
        self,
        case: Case,
        sites: tuple[TraceSite, ...],
        rows: Array,
        buffers: Mapping[str, Array],
        earlier: Array | None,
        errors: StoredErrors | None = None,
    ) -> None:
        self.case, self.sites, self.rows, self.buffers = case, sites, rows, buffers
        self.launch = case.launches[0]
        self.module = self.launch.specialised
        _, self.first_invocation, invocations, _ = rows[SETTINGS].tolist()
        own = rows[HEADER_ROWS : HEADER_ROWS + invocations].astype(np.int64)
        self.starts, self.counts = own[:, START], own[:, COUNT]
        self.events = rows[HEADER_ROWS + invocations :].reshape(invocations, -1, 4)
        self.lengths = np.clip(self.counts - self.starts, 0, self.events.shape[1])
        self._earlier, self._errors = earlier, errors
        self._indices: dict[tuple[int, int], Array] = {}

    @property
    def is_last(self) -> bool:
        return bool((self.starts + self.lengths >= self.counts).all())

    @property
    def is_whole(self) -> bool:
        return self.is_last and not self.starts.any()

    def trimmed(self) -> "TracePage":
        """Without the room that no invocation needed, which would only slow its replays."""
        room = max(1, int(self.lengths.max()))
        rows = np.concatenate([self.rows[: HEADER_ROWS + len(self.events)], self.events[:, :room].reshape(-1, 4)])
        rows[SETTINGS, 0] = room
        return TracePage(self.case, self.sites, rows, self.buffers, self._earlier)

    def covers(self, first: int, last: int) -> bool:
        """Whether it has all that any invocation did from one epoch until just before another."""
        return bool((self.events[self.starts > 0, 0, EPOCH] < first).all()) and self.has_passed(last)

    @cached_property
    def tags(self) -> Array:
        """By invocation and index, and 0 where there is no event."""
        kept = np.arange(self.events.shape[1]) < self.lengths[:, None]
        return np.where(kept & (self.events[..., TAG] <= len(self.sites)), self.events[..., TAG], 0)

    @cached_property
    def tag_of(self) -> dict[TraceSite, int]:
        return {site: tag for tag, site in enumerate(self.sites, 1)}

    def errors(self, invocations: Array, indices: Array, type_: Type | None) -> EventErrors:
        """Of some events of one site, in the units of `as_recorded`. The page must have been made with them."""
        assert self._errors
        likely, worst, tags = (
            plane.view(np.uint32).reshape(-1, 4)[HEADER_ROWS + len(self.events) :].reshape(self.events.shape)
            for plane in (self._errors.likely, self._errors.worst, self._errors.tags)
        )
        values = as_recorded(self.events[invocations, indices], type_)

        def amount(plane: Array) -> Array:
            low, high = (plane[invocations, indices, column] for column in (LOW, HIGH))
            if values.itemsize == 4:
                return error_of(values, low)
            # Where the low word may be anything, the high one tells how far the whole may go.
            far = np.where(~high == 0, ~np.uint64(0), (high.astype(np.uint64) + 1) << 32)
            return error_of(values, np.where(~low == 0, far, low))

        return EventErrors(amount(likely), amount(worst), tags[invocations, indices, LOW] % (1 << CAUSE_BITS))

    def latest(self) -> Array:
        """Each invocation's last event of each tag, so that the next page can give operands from before its start."""
        table = np.zeros((len(self.events), len(self.sites) + 1, 4), np.uint32)
        if self._earlier is not None:
            table[:] = self._earlier
        table[np.arange(len(table))[:, None], self.tags] = self.events
        return table

    def in_order(self, invocations: Array, indices: Array) -> Iterator[Moment]:
        for at in np.lexsort((invocations, indices, self.events[invocations, indices, EPOCH])):
            yield self.moment(int(invocations[at]), int(indices[at]))

    def has_passed(self, epoch: int) -> bool:
        """Whether no later page has anything from before this barrier."""
        return bool((self.events[self.starts + self.lengths < self.counts, -1, EPOCH] >= epoch).all())

    def moment(self, invocation: int, index: int) -> Moment:
        return Moment(int(self.events[invocation, index, EPOCH]), index, invocation)

    def site(self, at: Moment) -> TraceSite:
        return self.sites[int(self.tags[at.invocation, at.turn]) - 1]

    def last(self, site: TraceSite, at: Moment) -> Moment | None:
        """The invocation's latest event of a site, up to and including `at`."""
        key = at.invocation, self.tag_of.get(site, -1)
        if key not in self._indices:
            self._indices[key] = np.flatnonzero(self.tags[at.invocation] == key[1])
        found = int(self._indices[key].searchsorted(at.turn, "right"))
        return self.moment(at.invocation, int(self._indices[key][found - 1])) if found else None

    def read(self, position: int, kind: Kind, at: Moment) -> Array | None:
        """The lanes that an instruction last recorded."""
        site = TraceSite(position, kind)
        if site not in self.tag_of:
            return None
        type_ = watched_type(self.module, site)
        lanes = type_.lanes if type_ else 1
        if found := self.last(site, at):
            events = self.events[at.invocation, found.turn : self.lengths[at.invocation]][:lanes]
        elif self._earlier is not None:
            events = self._earlier[at.invocation, self.tag_of[site] :][:lanes]
        else:
            return None
        return decode(events, type_) if events[0, TAG] else None

    def value_of(self, id_: int, at: Moment) -> Array | None:
        module = self.module
        if (position := module.positions[id_]) > module.body_start:
            return self.read(position, "value", at)
        parts = module.definition(id_).ids if module.definition(id_).opcode.endswith("Composite") else (id_,)
        values = [module.constant(part) for part in parts]
        if None in values or not is_numeric(type_ := module.type_of(id_)):
            return None
        with np.errstate(over="ignore"):
            return np.array(values).astype(type_.dtype)

    def place(self, position: int, at: Moment) -> str | None:
        """The element that an access last reached."""
        if (offsets := self.read(position, "address", at)) is None:
            return None
        module, offset = self.module, int(offsets[0])
        id_ = module.instructions[position].id_at(0)
        pointer = self._reached(position)
        if texels := self.launch.image_views.get(pointer.root):
            where = texels.image.describe(texels.image.texel_at(offset)) if offset < texels.image.nbytes else "no texel"
            return f"{where} of {self.buffer_of(pointer.root)}"
        if element := self.element(position, at):
            return element.name(self.case)
        name = variable_name(module, pointer.root)
        if any(index.within.kind != "struct" for index in pointer.indices):
            return f"{name}[{offset // max(1, module.pointee(id_).packed_bytes)}]"
        return name + "".join(f".{member_of(module, index)}" for index in pointer.indices)

    def element(self, position: int, at: Moment) -> Element | None:
        """The same, if it is in a buffer."""
        buffer = self.buffer_of(self._reached(position).root)
        if buffer is None or (offsets := self.read(position, "address", at)) is None:
            return None
        return Element(buffer, int(offsets[0]) // self.case.buffers[buffer].numpy_dtype.itemsize)

    def _reached(self, position: int) -> PointerPath:
        instruction = self.module.instructions[position]
        return accessed(self.module, instruction) or follow(self.module, instruction.id_at(0))

    def bytes_accessed(self, position: int) -> int:
        if texels := self.launch.image_views.get(self._reached(position).root):
            return texels.format.texel_bytes
        return self.module.pointee(self.module.instructions[position].id_at(0)).packed_bytes

    def buffer_of(self, variable: int) -> str | None:
        return next((name for binding, name in self.launch.bound if binding.variable == variable), None)

    def shown(self, at: Moment) -> str | None:
        """What an event recorded."""
        site = self.site(at)
        if site.kind in ("address", "visit"):
            return self.place(site.position, at)
        return spelled(self.read(site.position, site.kind, at))

    def step(self, at: Moment, other: str | None = None) -> Step:
        position = self.site(at).position
        instruction = self.module.instructions[position]
        operands = {
            f"%{id_}": self._operand(position, id_, at) for id_ in instruction.ids if instruction.opcode != "OpPhi"
        }
        known = {name: value for name, value in operands.items() if value is not None}
        culprit = culprit_id(self.module, position)
        return Step(position, culprit, str(instruction), self.invocation(at), known, self.shown(at), other, self.module)

    def _operand(self, position: int, id_: int, at: Moment) -> str | None:
        if self.module.definition(id_).type_id is None:
            return None
        if is_pointer(self.module, id_) or self.module.type_of(id_).image:
            return self.place(position, at)
        return spelled(self.value_of(id_, at))

    def invocation(self, at: Moment) -> Triple:
        z, y, x = np.unravel_index(self.first_invocation + at.invocation, self.launch.interface.workgroup_size[::-1])
        return int(x), int(y), int(z)


def decode(events: Array, type_: Type | None) -> Array:
    """The values of some events of one site, in their own type."""
    low = np.ascontiguousarray(events[..., LOW])
    if type_ is None:
        return low
    if type_.scalar.width == 64:
        return np.ascontiguousarray(events[..., LOW : HIGH + 1]).view(type_.dtype)[..., 0]
    with np.errstate(all="ignore"):
        return (low.view(np.float32) if type_.scalar.kind == "float" else low).astype(type_.dtype)


def as_recorded(events: Array, type_: Type | None) -> Array:
    """The same, but narrow types stay widened to 32 bits."""
    if type_ and type_.scalar.width == 64:
        return decode(events, type_)
    low = np.ascontiguousarray(events[..., LOW])
    return low.view(np.float32) if type_ and type_.scalar.kind == "float" else low


def spelled(lanes: Array | None) -> str | None:
    if lanes is None:
        return None
    unwritten = is_poison(lanes) if lanes.dtype.kind == "f" else np.zeros(lanes.shape, bool)
    words = [
        "nan (from unwritten memory)" if poison else _in_digits(lane)
        for lane, poison in zip(lanes, unwritten, strict=True)
    ]
    return words[0] if len(words) == 1 else f"({', '.join(words)})"


def _in_digits(lane: np.generic) -> str:
    """NumPy would write the float16 3000 as 3e+03."""
    return str(float(lane)) if isinstance(lane, np.float16) and abs(lane) >= 1000 else str(lane).lower()
