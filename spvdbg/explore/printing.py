"""Shows the values at a line of a shader's source, each time that one invocation comes to it."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from spvdbg.case.arrays import Array, bits
from spvdbg.case.model import Case
from spvdbg.case.steps import Launch
from spvdbg.comparison.recorded.playback import device_for
from spvdbg.comparison.recorded.replay import Replay
from spvdbg.devices.device import Device
from spvdbg.devices.driver import using
from spvdbg.devices.outcome import DeviceInfo
from spvdbg.errors import SpvdbgError
from spvdbg.explore.choice import chosen, kernel_names, numbers_of, of_one_shader
from spvdbg.explore.edited import EditedShader, file_stem, replacement_for
from spvdbg.explore.reaching import reached
from spvdbg.explore.watches import LinePlan, Role, WatchedValue
from spvdbg.rewrite.instrument.instrumenter import body_of
from spvdbg.spirv.debug.lines import SourceLine, lines_of
from spvdbg.spirv.reflect import Triple
from spvdbg.trace import paging
from spvdbg.trace.page import TracePage, decode
from spvdbg.trace.paging import Watch, can_run_alone
from spvdbg.trace.recorder import TracePlan
from spvdbg.trace.sites import TraceSite, watched_type

DEFAULT_TURNS = range(64)
_FIRST_ROOM = 1 << 14
_NO_LINES = (
    "Compile it with glslc -g or its like, and record again. Or give its source with --shader, "
    "or name an instruction by its id, as in %58."
)


@dataclass(frozen=True)
class PrintedValue:
    name: str
    """With the values of its indices: `tile[2][5]`."""
    role: Role
    value: Array
    """It has no axes, or one for a vector."""


@dataclass(frozen=True)
class Turn:
    number: int
    """How often the invocation had come to the line before."""
    values: tuple[PrintedValue, ...]
    """The loops' counters, and then the line's own values in the order in which it came to them."""

    def __getitem__(self, name: str) -> Array:
        """The last value of this name, so for a variable that is assigned, its new one."""
        return {each.name: each.value for each in self.values}[name]


@dataclass(frozen=True)
class LineValues:
    line: SourceLine | None
    """None for an instruction that has none."""
    instruction: str
    """If one was asked for in place of a line."""
    launch: int
    kernel: str
    workgroup: Triple
    invocation: Triple
    """Within the workgroup."""
    device: DeviceInfo
    turns: tuple[Turn, ...]
    """Those that were asked for."""
    count: int
    """Of all the turns that were recorded."""
    is_cut_short: bool
    """There were more than can be recorded."""
    differs_from_recorded: bool
    """What this run stored is not, bit for bit, what the recorded device did."""
    unshown: tuple[str, ...]
    cautions: tuple[str, ...]


def values_at(
    case: Case,
    where: str,
    device: Device | str | None = None,
    *,
    launch: int | None = None,
    kernel: str | None = None,
    invocation: Sequence[int] = (),
    workgroup: Sequence[int] | None = None,
    turns: range = DEFAULT_TURNS,
    shader: EditedShader | None = None,
    instructions: bool = False,
) -> LineValues:
    """`where` is FILE:LINE, LINE or %ID. Without a `workgroup`, the invocation is counted over the whole launch."""
    place = _LineOrId.parse(where)
    index, cautions = _launch_for(case, place, launch, kernel, shader), tuple[str, ...]()
    watched = case.launches[index]
    if shader is not None:
        replacement = replacement_for([watched], shader, case)
        watched, cautions = replace(watched, shader=replacement.shader), replacement.cautions
    positions = place.positions(watched)
    plan = LinePlan(watched, positions, with_instructions=instructions or place.id is not None)
    group, local = _located(watched, invocation, workgroup)
    with using(device) as opened:
        replay = Replay(case, device_for(case, opened)) if case.recording else None
        runner = replay.device if replay else opened
        run = next(reached(case, [index], runner))
        alone = replace(run.before.alone(watched), enabled=replay.case.enabled if replay else case.enabled)
        only = int(np.ravel_multi_index(local[::-1], watched.interface.workgroup_size[::-1]))
        page = _recorded(Watch(alone, runner, TracePlan(plan.sites), group, can_run_alone(watched), only=only))
        reader = _TurnReader(plan, page)
        return LineValues(
            lines_of(watched.shader).at(positions[0]),
            "" if place.id is None else str(watched.shader.instructions[positions[0]]),
            numbers_of(case)[index],
            kernel_names(case)[index],
            group,
            local,
            runner.info,
            tuple(map(reader.turn, range(reader.count)[turns.start : turns.stop : turns.step])),
            reader.count,
            not page.is_last,
            bool(replay) and run.on_device.ok and _stores_otherwise(alone, page.buffers, run.got),
            tuple(plan.unshown),
            cautions,
        )


@dataclass(frozen=True)
class _LineOrId:
    file: str | None = None
    line: int = 0
    id: int | None = None

    @classmethod
    def parse(cls, text: str) -> "_LineOrId":
        if found := re.fullmatch(r"%([0-9]{1,10})", text):
            return cls(id=int(found[1]))
        if found := re.fullmatch(r"(?:(.+):)?([0-9]{1,10})", text):
            return cls(found[1], int(found[2]))
        raise SpvdbgError(f"{text!r} names no line. Write it as in norm.comp:14, or name an instruction as in %58.")

    def file_in(self, launch: Launch) -> str:
        if not (lines := lines_of(launch.shader)):
            raise SpvdbgError(f"The shader has no source lines. {_NO_LINES}")
        if self.file is None and len(lines.files) > 1:
            raise SpvdbgError(
                f"The shader has several files. Write FILE:{self.line}, with one of: {', '.join(lines.files)}"
            )
        return lines.file_called(self.file or lines.files[0])

    def positions(self, launch: Launch) -> list[int]:
        shader = launch.shader
        body = {
            position for position, each in body_of(shader, launch.entry) if each.opcode not in ("OpLabel", "OpVariable")
        }
        if self.id is not None:
            if (position := shader.positions.get(self.id)) is None or position not in body - shader.non_semantic:
                raise SpvdbgError(f"%{self.id} is no value that the kernel computes. spirv-dis --raw-id shows the ids.")
            return [position]
        file, lines = self.file_in(launch), lines_of(shader)
        if positions := [each for each in lines.positions_on(file, self.line) if each in body]:
            return positions
        running = [each for each in lines.numbers_with_code(file) if body.intersection(lines.positions_on(file, each))]
        nearest = sorted(sorted(running, key=lambda each: abs(each - self.line))[:2])
        advice = f"Try line {' or '.join(map(str, nearest))}." if nearest else "Name another file."
        raise SpvdbgError(f"{file}:{self.line} has no code in this kernel. {advice}")


def _launch_for(
    case: Case, place: _LineOrId, number: int | None, kernel: str | None, edited: EditedShader | None
) -> int:
    """By default, the first whose shader has the file."""
    if edited is not None or place.file is None:
        return of_one_shader(case, number, kernel, "" if edited is None else file_stem(edited))[0]
    first: dict[object, int] = {}
    for index in chosen(case, number, kernel):
        first.setdefault(case.launches[index].shader, index)
    files: dict[str, None] = {}
    for index in first.values():
        files |= dict.fromkeys(lines_of(case.launches[index].shader).files)
        try:
            place.file_in(case.launches[index])
        except SpvdbgError:
            if len(first) == 1:
                raise
        else:
            return index
    known = f"Name one of: {', '.join(list(files)[:20])}" if files else f"None has source lines. {_NO_LINES}"
    raise SpvdbgError(f"No shader has the file {place.file}. {known}")


def _located(launch: Launch, invocation: Sequence[int], workgroup: Sequence[int] | None) -> tuple[Triple, Triple]:
    size = launch.interface.workgroup_size
    groups = [range(first, first + count) for first, count in zip(launch.first_group, launch.groups, strict=True)]
    if workgroup is not None:
        return _within(workgroup, groups, "workgroup"), _within(invocation, list(map(range, size)), "invocation")
    ids = [range(each.start * length, each.stop * length) for each, length in zip(groups, size, strict=True)]
    (gx, x), (gy, y), (gz, z) = map(divmod, _within(invocation, ids, "invocation"), size)
    return (gx, gy, gz), (x, y, z)


def _within(given: Sequence[int], axes: Sequence[range], noun: str) -> Triple:
    first = tuple(each.start for each in axes)
    x, y, z, *more = *given, *first[len(given) :]
    if more or not all(at in axis for at, axis in zip((x, y, z), axes, strict=True)):
        grid = "x".join(str(len(each)) for each in axes)
        raise SpvdbgError(f"There is no {noun} {(x, y, z, *more)} among {grid}. Count X,Y,Z from {first}.")
    return x, y, z


def _recorded(watch: Watch) -> TracePage:
    page = watch.page(0, min(_FIRST_ROOM, paging.PAGE_EVENTS))
    return page if page.is_last else watch.page(0, min(int(page.counts[0]), paging.PAGE_EVENTS))


def _stores_otherwise(alone: Case, got: Mapping[str, Array], recorded: Mapping[str, Array]) -> bool:
    """Only what it changed counts, since the other workgroups may not have run."""
    changed = {name: bits(got[name]) != bits(alone.buffers[name].contents()) for name in recorded if name in got}
    return any((mask & (bits(got[name]) != bits(recorded[name]))).any() for name, mask in changed.items())


class _TurnReader:
    def __init__(self, plan: LinePlan, page: TracePage) -> None:
        self._plan, self._page = plan, page
        self._events, tags = page.events[0, : page.lengths[0]], page.tags[0, : page.lengths[0]].astype(np.int64)
        self._times = {site: np.flatnonzero(tags == tag) for site, tag in page.tag_of.items() if site.lane == 0}
        # Tags rise along the line. So where one doesn't, the invocation has come to the line anew.
        own = set(plan.line_sites)
        on_line = np.flatnonzero((tags > 0) & (tags <= sum(each._replace(lane=0) in own for each in page.sites)))
        starts = on_line[np.diff(tags[on_line], prepend=len(page.sites)) <= 0]
        self._bounds = np.append(starts, tags.size) if page.is_last else starts
        self.count = max(self._bounds.size - 1, 0)

    def turn(self, number: int) -> Turn:
        start, stop = self._bounds[number : number + 2].tolist()
        values = [*self._counters(start)]
        for each in self._plan.on_line:
            if (time := self._latest(each.site, stop)) >= start:
                values.append(self._value(each, time))
        return Turn(number, tuple(_without_repeats(values)))

    def _counters(self, start: int) -> Iterator[PrintedValue]:
        for each in self._plan.counters:
            assert each.loop_exit
            if (time := self._latest(each.site, start)) > self._latest(each.loop_exit, start):
                yield self._value(each, time)

    def _latest(self, site: TraceSite, stop: int) -> int:
        """The time of its last event before `stop`, or -1."""
        earlier = int(self._times[site].searchsorted(stop))
        return int(self._times[site][earlier - 1]) if earlier else -1

    def _read(self, site: TraceSite, time: int) -> Array:
        type_ = watched_type(self._page.module, site)
        assert type_
        return decode(self._events[time : time + type_.lanes], type_).reshape(-1 if type_.kind == "vector" else ())

    def _value(self, watched: WatchedValue, time: int) -> PrintedValue:
        indices = {each.operand or 0: int(self._read(each, self._latest(each, time + 1))) for each in watched.indices}
        return PrintedValue(self._plan.name_of(watched, indices), watched.role, self._read(watched.site, time))


def _without_repeats(values: Sequence[PrintedValue]) -> Iterator[PrintedValue]:
    """A name comes again only with another value, or as it is written. Of the tests in `a && b`, the last decides."""
    last_test = max((at for at, each in enumerate(values) if each.role == "condition"), default=None)
    known: dict[str, PrintedValue] = {}
    for at, each in enumerate(values):
        earlier = known.get(each.name)
        is_known = earlier and earlier.value.tobytes() == each.value.tobytes() and each.role in ("read", earlier.role)
        if not is_known and (each.role != "condition" or at == last_test):
            known[each.name] = each
            yield each
