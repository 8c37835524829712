"""Reads what the layer wrote for one process, as far as it is whole. docs/architecture/layer.md lists the events."""

from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

import msgspec
import numpy as np

from spvdbg.case.arrays import Array
from spvdbg.case.blobs import mapped
from spvdbg.case.recording import CutShort, Problem


class Unfollowed(Exception):
    """A launch can't be kept. The text completes "the layer can't follow"."""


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
    layout: int = 0
    view: int = 0
    """The id of a bound image's view, which has a use for each of its levels."""
    format: int = 0
    """Of a texel buffer."""
    buffer_view: int = 0
    descriptor: int = 0
    """The VkDescriptorType of either kind of view."""
    is_aliased: int = 0
    # In a copy of texels: where the first lies in the range, and the bytes from one row, and one plane, to the next.
    first: int = 0
    row: int = 0
    plane: int = 0


class SamplerUse(msgspec.Struct):
    id: int
    place: tuple[int, int, int]


class Constant(msgspec.Struct):
    id: int
    hex: str


class InlineBlock(msgspec.Struct):
    set: int
    binding: int
    hex: str


class Event(msgspec.Struct):
    """Each kind has only some of the fields."""

    event: str
    id: int = 0
    name: str = ""
    reason: CutShort = ""
    # A device.
    subgroup_size: int = 0
    texel_alignment: int = 0
    most_texels: int = 0
    features: dict[int, str] = {}
    extensions: list[str] = []
    # A shader or a pipeline.
    device: int = 0
    shader: int = 0
    entry: str = ""
    stage_flags: int = 0
    storage_robustness: int = 0
    uniform_robustness: int = 0
    image_robustness: int = 0
    constants: list[Constant] = []
    # An image or a view of one.
    format: int = 0
    dimensions: int = 0
    extent: tuple[int, int, int] = (0, 0, 0)
    first_level: int = 0
    levels: int = 0
    first_layer: int = 0
    layers: int = 0
    layout: int = 0
    """An image's first, or a barrier's old one."""
    flags: int = 0
    view_formats: list[int] = []
    usage: int = 0
    offered: int = 0
    """The device's features for a view's format."""
    is_linear: int = 0
    is_shared: int = 0
    can_be_drawn: int = 0
    kind: int = 0
    swizzle: tuple[int, int, int, int] = (0, 0, 0, 0)
    # A sampler.
    filters: tuple[int, int, int] = (0, 0, 0)
    address_modes: tuple[int, int, int] = (0, 0, 0)
    border: int = 0
    unnormalized: int = 0
    # Bytes, which lie `at` a place in the data file.
    memory: int = 0
    start: int = 0
    at: int = 0
    size: int = 0
    # A step.
    step: int = 0
    command: str = ""
    queue: int = 0
    """0 for the host."""
    uses: list[Use] = []
    hex: str = ""
    word: int = 0
    signalled_at: int = 0
    signalled_by: int = 0
    source_stages: int = 0
    source_access: int = 0
    target_stages: int = 0
    target_access: int = 0
    changes_layout: int = 0
    changes_owner: int = 0
    rows: int = 0
    planes: int = 0
    launch: int = 0
    launches: int = 0
    pipeline: int = 0
    loads_addresses: int = 0
    label: str = ""
    gap: str = ""
    groups: tuple[int, int, int] = (0, 0, 0)
    first_group: tuple[int, int, int] = (0, 0, 0)
    blocks: list[InlineBlock] = []
    samplers: list[SamplerUse] = []
    # A transfer that Vulkan forbids.
    problem: Problem = "overlap"
    buffer_size: int = 0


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
        """Devices, shaders, pipelines, views and samplers."""
        self.images: dict[int, Event] = {}
        """By the ids of their memories, which only the journal has."""
        self.unseen: set[str] = set()
        """What was done to images with no step to show it: `texels` written, render `passes`, or `layouts` changed."""
        self.steps: list[Told] = []
        self.launches = 0
        """All that the process made, recorded or not, until the layer stopped."""
        self.stopped: CutShort = ""
        """Why the layer stopped early."""
        self.partial: list[CutShort] = []
        """Why it left something out, and went on."""
        self.other_commands: list[str] = []
        """Those that may write to buffers, and are no steps. What they wrote comes as bytes that changed."""
        self.vague_waits: set[str] = set()
        """What the program waited for, where that is taken to cover all the work that was in flight."""
        self.between: dict[int, list[Event]] = defaultdict(list)
        """The host's accesses and forbidden transfers, by the number of the step that they came before."""
        self._compiling: dict[int, None] = {}
        self._refused: dict[int, None] = {}
        self._writes: dict[int, list[Event]] = defaultdict(list)
        self._running = range(0)
        """The numbers of the steps that were last submitted."""
        self._read(lines)
        self._drop_unfinished()

    def bytes_of(self, event: Event) -> Array:
        return self._data[event.at : event.at + event.size]

    @property
    def uncompiled(self) -> list[Event]:
        """The shaders and pipelines that the driver never came back from, or refused after the last launch."""
        return [] if self.stopped else [self.objects[each] for each in (*self._refused, *self._compiling)]

    def _read(self, lines: Path) -> None:
        decoder = msgspec.json.Decoder(Event)
        with lines.open("rb") as stream:
            for line in stream:
                try:
                    self._take(decoder.decode(line))
                except (msgspec.DecodeError, LookupError):  # It was being written, or names what never was.
                    self.stopped = self.stopped or "torn"
                    return

    def _drop_unfinished(self) -> None:
        """Without its results, a step is kept only if the device was still at work on it."""
        running = self._running if self.stopped in ("", "lost") else range(0)
        follows_work = False
        for index, each in enumerate(self.steps):
            if each.is_finished or each.event.event == "barrier":
                continue
            # The work before it may have changed an indirect launch's workgroup counts unseen.
            if each.event.step not in running or (follows_work and each.event.command == "vkCmdDispatchIndirect"):
                del self.steps[index:]
                self.stopped = self.stopped or "torn"
                return
            follows_work = True

    def _take(self, event: Event) -> None:
        if event.event in ("shader", "write", "result") and event.at + event.size > self._data.size:
            raise IndexError("its bytes were never written")
        match event.event:
            case "stopped":
                self.stopped = event.reason
            case "partial":
                self.partial.append(event.reason)
            case "other":
                self.other_commands.append(event.command)
            case "device" | "shader" | "pipeline" | "view" | "buffer-view" | "sampler":
                self.objects[event.id] = event
            case "image":
                self.images[event.id] = event
            case "unseen":
                self.unseen.add(event.name)
            case "vague-wait":
                self.vague_waits.add(event.name)
            case "texel":
                self.steps[event.step - 1].event.hex = event.hex
            case "compiling":
                self._compiling[self.objects[event.id].id] = None
            case "compiled":
                del self._compiling[event.id]
            case "refused":
                self._refused[event.id] = self._compiling.pop(event.id)
            case "write":
                self._writes[event.step].append(event)
            case "result":
                self.steps[event.step - 1].results.append(event)
            case "groups":
                self.steps[event.step - 1].event.groups = event.groups
            case "finished":
                self.steps[event.step - 1].is_finished = True
            case "submitted":
                self._running = range(event.step, len(self.steps) + 1)
            case "ran":
                self.launches = event.launches
                self._refused.clear()  # The program did without them.
            case "host-read" | "host-write" | "misuse":
                self.between[event.step].append(event)
            case "launch" | "copy" | "fill" | "update" | "clear" | "barrier":
                self.steps.append(Told(event, self._writes[event.step]))
                if event.event == "launch":
                    self.launches = event.launch + 1
            case _:
                raise KeyError(event.event)


def text_of(name: str) -> str:
    """The layer writes a character for each byte."""
    return name.encode("latin-1").decode(errors="replace")
