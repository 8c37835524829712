"""Reads a case's steps, and refuses those that no device could be asked to take."""

import math
from collections.abc import Iterable, Mapping

import numpy as np

from spvdbg import limits
from spvdbg.case.arrays import raw
from spvdbg.case.buffers import Buffer, Span
from spvdbg.case.folder import CaseFolder
from spvdbg.case.images.entries import read_image_view, read_sampler
from spvdbg.case.images.model import BoundSampler, Image, ImageView
from spvdbg.case.manifest import BarrierStep, CopyStep, FillStep, HostWriteStep, LaunchStep, StepEntry, ViewEntry
from spvdbg.case.read_buffers import named, read_addresses, size_within
from spvdbg.case.steps import Barrier, Copy, Fill, HostWrite, Launch, Repeat, Step, Transition, View
from spvdbg.case.values import from_hex, specialization_bytes, typed
from spvdbg.errors import SpvdbgError

_WORD_BYTES = 4
_SUBGROUP_SIZES = [1 << power for power in range(8)]


class StepReader:
    """A view with an offset or a size adds a range to `buffers`."""

    def __init__(self, buffers: dict[str, Buffer], images: Mapping[str, Image], folder: CaseFolder) -> None:
        self._images = images
        self._buffers = buffers
        self._folder = folder
        self._launches: dict[Launch, Launch] = {}

    def read(self, entries: list[StepEntry], source: object, *, needs_launch: bool = True) -> list[Step]:
        launches = sum(isinstance(each, LaunchStep) for each in entries)
        limits.LAUNCHES.check(launches, source)
        limits.STEPS.check(len(entries), source)
        if needs_launch and not launches:
            raise SpvdbgError(f'{source} has no launch. Add a step with "step": "launch".')
        noun = "launch" if launches == len(entries) else "step"
        return [self._step(each, f"{source}: {noun} {index}") for index, each in enumerate(entries)]

    def _step(self, entry: StepEntry, subject: str) -> Step:
        match entry:
            case LaunchStep():
                launch = self._launch(entry, subject)
                return self._launches.setdefault(launch, launch)  # Repeats are then analysed and pickled once.
            case CopyStep():
                return self._copy(entry, subject)
            case FillStep():
                return self._fill(entry, subject)
            case HostWriteStep():
                return self.host_write(entry, subject)
            case BarrierStep():
                return self._barrier(entry, subject)

    def _barrier(self, entry: BarrierStep, subject: str) -> Barrier:
        self._check_names([*entry.buffers, *(each.buffer for each in entry.transitions)], subject)
        return Barrier(
            entry.source_stages,
            entry.source_access,
            entry.target_stages,
            entry.target_access,
            entry.buffers,
            tuple(Transition(each.buffer, each.old_layout, each.new_layout) for each in entry.transitions),
        )

    def _launch(self, entry: LaunchStep, subject: str) -> Launch:
        limits.WORKGROUPS.check(math.prod(filter(None, entry.groups)), subject)
        if any(first + count > 2**31 for first, count in zip(entry.first_group or (), entry.groups, strict=False)):
            raise SpvdbgError(f"{subject} has workgroups whose numbers pass 2**31. Check its `first_group`.")
        self._check_names(entry.bindings, subject)
        pushed = from_hex(entry.push_constants, f"{subject}: push_constants")
        limits.PUSH_CONSTANT_BYTES.check(len(pushed), subject)
        if entry.subgroup_size not in (None, *_SUBGROUP_SIZES):
            raise SpvdbgError(f"{subject} has subgroup_size {entry.subgroup_size}. Give a power of two, up to 128.")
        shader = self._folder.shader(entry.shader)
        return Launch(
            shader,
            entry.entry,
            entry.groups,
            (*self._bindings(entry.bindings), *self._views(entry, subject)),
            pushed,
            read_addresses(entry.addresses, len(pushed), self._buffers, f"{subject}: push_constants"),
            tuple(
                (key, specialization_bytes(shader, key, each, subject)) for key, each in entry.specialization.items()
            ),
            entry.subgroup_size,
            entry.full_subgroups,
            entry.varying_subgroups,
            entry.first_group or (0, 0, 0),
            frozenset(entry.disabled),
            _samplers(entry, subject),
        )

    def _bindings(self, names: tuple[str, ...]) -> list[str | View]:
        """An image's name alone is short for a view of all of it."""
        return [
            View(name, at, texels=ImageView.whole(self._images[name])) if name in self._images else name
            for at, name in enumerate(names)
        ]

    def _views(self, entry: LaunchStep, subject: str) -> tuple[View, ...]:
        views, taken = [], {(0, binding, 0) for binding in range(len(entry.bindings))}
        for each in entry.views:
            place = f"set {each.set}, binding {each.binding}" + (f", element {each.element}" if each.element else "")
            if (each.set, each.binding, each.element) in taken:
                raise SpvdbgError(f"{subject} gives {place} twice. Keep one: `bindings` takes set 0 from binding 0 up.")
            taken.add((each.set, each.binding, each.element))
            limits.DESCRIPTOR_INDEX.check(max(each.set, each.binding, each.element), f"{subject}: {place}")
            about = f"{subject}: the view at {place}"
            name = self._viewed(each, about)
            texels = read_image_view(each, self._images.get(each.buffer), self._buffers[name].nbytes, about)
            views.append(View(name, each.binding, each.set, each.element, texels))
        return tuple(views)

    def _viewed(self, view: ViewEntry, subject: str) -> str:
        size = size_within(self._buffers, view.buffer, view.offset, view.size, subject)
        if size == (whole := self._buffers[view.buffer]).nbytes:
            return view.buffer
        width = whole.numpy_dtype.itemsize
        dtype, length = ("uint8", size) if size % width or view.offset % width else (whole.dtype, size // width)
        memory, start, _ = self._span(view.buffer, view.offset, size)
        name = f"{view.buffer}@{view.offset}+{size}"
        made = self._buffers.setdefault(name, Buffer(dtype, (length,), memory=memory, offset=start))
        if (made.memory, made.offset, made.nbytes) != (memory, start, size):
            raise SpvdbgError(f"{subject} would be called {name!r}, as another buffer is. Rename that one.")
        return name

    def _copy(self, entry: CopyStep, subject: str) -> Copy:
        size = size_within(self._buffers, entry.source, entry.source_offset, entry.size, subject)
        repeats = tuple(Repeat(*each) for each in entry.repeats)
        offsets, layouts = (entry.source_offset, entry.target_offset), (entry.source_layout, entry.target_layout)
        copy = Copy(entry.source, entry.target, size, *offsets, repeats, *layouts)
        size_within(self._buffers, entry.source, entry.source_offset, copy.source_size, subject)
        size_within(self._buffers, entry.target, entry.target_offset, copy.target_size, subject)
        if repeats and max(size, 1) * math.prod(each.times for each in repeats) > copy.target_size:
            raise SpvdbgError(f"{subject} writes some bytes twice. Give each repeat a larger stride in the target.")
        source = self._span(entry.source, entry.source_offset, size)
        if source.overlaps(self._span(entry.target, entry.target_offset, size)):
            raise SpvdbgError(
                f"{subject} copies between overlapping bytes of {source.memory!r}, which Vulkan forbids. "
                "Copy by way of another buffer."
            )
        return copy

    def _fill(self, entry: FillStep, subject: str) -> Fill:
        size = size_within(self._buffers, entry.target, entry.offset, entry.size, subject)
        if entry.texel is not None:
            return _clear(entry, size, subject)
        memory, start, _ = self._span(entry.target, entry.offset, size)
        if start % _WORD_BYTES or size % _WORD_BYTES:
            raise SpvdbgError(
                f"{subject} fills {size:,} bytes from byte {start:,} of {memory!r}, but Vulkan fills only whole words. "
                "Make both multiples of 4, or use a host-write."
            )
        _check_one_of(subject, value=entry.value, word=entry.word)
        if entry.value is None:
            return Fill(entry.target, size, entry.word or 0, entry.offset, layout=entry.layout)
        element = typed([entry.value], self._buffers[entry.target].dtype, f"{subject}: {entry.target!r}")
        low, high = np.frombuffer(element.tobytes() * (8 // element.itemsize), "<u4").tolist()
        if low != high:
            raise SpvdbgError(f"{subject}: a fill repeats 4 bytes, and {entry.value} takes 8. Use a host-write.")
        return Fill(entry.target, size, low, entry.offset, layout=entry.layout)

    def host_write(self, entry: HostWriteStep, subject: str) -> HostWrite:
        target = named(self._buffers, entry.target, subject)
        _check_one_of(subject, values=entry.values, hex=entry.hex, blob=entry.blob)
        if entry.blob is not None:
            data = self._folder.blob(entry.blob, subject)
            start, stop = entry.part or (0, data.size)
            if not start <= stop <= data.size:
                raise SpvdbgError(f"{subject}: [{start}, {stop}] is no part of its blob's {data.size:,} bytes.")
            data = data[start:stop]
        elif entry.values is not None:
            data = raw(typed(entry.values, target.dtype, f"{subject}: {entry.target!r}"))
        else:
            data = np.frombuffer(from_hex(entry.hex or "", f"{subject}: hex"), np.uint8)
        size_within(self._buffers, entry.target, entry.offset, data.nbytes, subject)
        addresses = read_addresses(entry.addresses, data.nbytes, self._buffers, subject)
        return HostWrite(entry.target, data, entry.offset, addresses)

    def _span(self, name: str, offset: int, size: int) -> Span:
        buffer = self._buffers[name]
        return Span(buffer.memory or name, buffer.offset + offset, buffer.offset + offset + size)

    def _check_names(self, names: Iterable[str], subject: str) -> None:
        for name in names:
            named(self._buffers, name, subject)


def _samplers(entry: LaunchStep, subject: str) -> tuple[BoundSampler, ...]:
    samplers = tuple(read_sampler(each, f"{subject}: the sampler at binding {each.binding}") for each in entry.samplers)
    if len({each.place for each in samplers}) < len(samplers):
        raise SpvdbgError(f"{subject} gives two samplers at one place. Keep one.")
    return samplers


def _clear(entry: FillStep, size: int, subject: str) -> Fill:
    _check_one_of(subject, value=entry.value, word=entry.word, texel=entry.texel)
    texel = from_hex(entry.texel or "", f"{subject}: texel")
    if not texel or size % len(texel):
        raise SpvdbgError(f"{subject} fills {size:,} bytes with a texel of {len(texel)}. Fill whole texels.")
    return Fill(entry.target, size, 0, entry.offset, texel, entry.layout)


def _check_one_of(subject: str, **choices: object) -> None:
    if sum(each is not None for each in choices.values()) != 1:
        raise SpvdbgError(f"{subject} must say what it writes in one way. Give exactly one of: {', '.join(choices)}.")
