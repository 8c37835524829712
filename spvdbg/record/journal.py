"""Reads what the layer wrote for one process, as far as it is whole. layer/tell.c is the other end."""

from dataclasses import dataclass, field
from pathlib import Path

import msgspec
import numpy as np

from spvdbg.case.arrays import Array
from spvdbg.case.blobs import mapped
from spvdbg.case.recording import CutShort


class Use(msgspec.Struct):
    role: str
    memory: int
    start: int
    size: int
    name: str = ""
    address: int = 0
    excess: int = 0
    place: tuple[int, int, int] = (0, 0, 0)
    """The set, the binding and the element."""


class Constant(msgspec.Struct):
    id: int
    hex: str


class Event(msgspec.Struct):
    """Each kind has only some of the fields."""

    event: str
    id: int = 0
    name: str = ""
    reason: CutShort = ""
    # A device.
    subgroup_size: int = 0
    features: dict[int, str] = {}
    extensions: list[str] = []
    # A pipeline.
    device: int = 0
    shader: int = 0
    entry: str = ""
    full_subgroups: int = 0
    constants: list[Constant] = []
    # Bytes, which lie `at` a place in the data file.
    memory: int = 0
    start: int = 0
    at: int = 0
    size: int = 0
    # A step.
    step: int = 0
    command: str = ""
    uses: list[Use] = []
    hex: str = ""
    word: int = 0
    signalled_at: int = 0
    source_stages: int = 0
    source_access: int = 0
    target_stages: int = 0
    target_access: int = 0
    launch: int = 0
    launches: int = 0
    pipeline: int = 0
    loads_addresses: int = 0
    label: str = ""
    gap: str = ""
    groups: tuple[int, int, int] = (0, 0, 0)


@dataclass
class Told:
    """A step, with the bytes that changed before it and those that it wrote."""

    event: Event
    writes: list[Event]
    results: list[Event] = field(default_factory=list)
    is_finished: bool = False


class Journal:
    def __init__(self, lines: Path) -> None:
        file = lines.with_suffix(".data")
        self._data = mapped(file) if file.stat().st_size else np.empty(0, np.uint8)
        self.objects: dict[int, Event] = {}
        """Devices, shaders and pipelines."""
        self.steps: list[Told] = []
        self.launches = 0
        """All that the process ran, recorded or not."""
        self.stopped: CutShort = ""
        """Why the layer stopped early."""
        self._told: dict[int, Told] = {}
        self._writes: dict[int, list[Event]] = {}
        self._running: list[Told] = []
        self._read(lines)

    def bytes_of(self, event: Event) -> Array:
        return self._data[event.at : event.at + event.size]

    def _read(self, lines: Path) -> None:
        decoder, is_whole = msgspec.json.Decoder(Event), True
        with lines.open("rb") as stream:
            for line in stream:
                try:
                    event = decoder.decode(line)
                except msgspec.DecodeError:
                    is_whole = False
                    continue
                is_whole &= event.at + event.size <= self._data.size
                if event.event == "stopped":
                    self.stopped = event.reason
                elif is_whole:
                    self._take(event)
        if not is_whole and not self.stopped:
            self.stopped = "torn"
        # Without its results, a step is kept only if the device was still at work on it.
        running = {each.event.step for each in self._running} if self.stopped in ("", "lost") else set()
        for index, each in enumerate(self.steps):
            is_unknown = each.event.command == "vkCmdDispatchIndirect" and self._follows_work(each)
            if (
                not each.is_finished
                and each.event.event != "barrier"
                and (each.event.step not in running or is_unknown)
            ):
                del self.steps[index:]
                break

    def _follows_work(self, step: Told) -> bool:
        """In the command buffer that was running, so that its workgroup counts may have changed unseen."""
        return not step.is_finished and any(
            each.event.step < step.event.step and each.event.event != "barrier" for each in self._running
        )

    def _take(self, event: Event) -> None:
        match event.event:
            case "device" | "shader" | "pipeline":
                self.objects[event.id] = event
            case "write":
                self._writes.setdefault(event.step, []).append(event)
            case "result":
                self._told[event.step].results.append(event)
            case "groups":
                self._told[event.step].event.groups = event.groups
            case "finished":
                self._told[event.step].is_finished = True
            case "submitted":
                self._running = [self._told[each] for each in range(event.step, len(self.steps) + 1)]
            case "ran":
                self.launches, self._running = event.launches, []
            case _:
                self._told[event.step] = Told(event, self._writes.setdefault(event.step, []))
                self.steps.append(self._told[event.step])


def text_of(name: str) -> str:
    """The layer writes a character for each byte."""
    return name.encode("latin-1").decode(errors="replace")
