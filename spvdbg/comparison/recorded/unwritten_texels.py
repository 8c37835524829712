"""Follows the texels that nothing has written through a recording, to see whether what they hold changes a result.

A launch may carry them along as padding that is never used. So where the reference executor sees them reach a store,
the launch is run with several fillings in their place. The texels that then differ are followed in turn, each with its
own values, until a difference reaches a buffer.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import islice
from typing import NamedTuple

import numpy as np

from spvdbg.case.arrays import Array, raw
from spvdbg.case.buffers import linked
from spvdbg.case.model import Case
from spvdbg.case.steps import Copy, Fill, Launch
from spvdbg.comparison.deadline import Deadline
from spvdbg.comparison.recorded.footprints import footprints
from spvdbg.comparison.recorded.playback import Playback
from spvdbg.devices.device import Reference
from spvdbg.devices.outcome import Finding, Footprint

_FILLINGS = np.array([0x00, 0x7B, 0xFB, 0xFF], np.uint8)
"""As floats of any width: zero, a large one of each sign, and a NaN."""
_FIRST_BATCH = 64


class UnwrittenUse(NamedTuple):
    step: int
    load: Finding
    """Of a texel that nothing has written, by the launch at that step."""
    first: int
    """The step that creates the earliest of the images which it passes through."""
    last: int = 0
    """The step at which it changes a result."""
    result: str = ""


class _Texels:
    """Of one image. Each array has an entry for each byte."""

    def __init__(self, created: int, size: int) -> None:
        self.first = created
        """The step that creates it, or an earlier image whose unwritten texels were copied to it."""
        self.undefined = np.ones(size, bool)
        self.computed = np.zeros(size, bool)
        """Those of the undefined that a launch has computed from others."""
        self.use: UnwrittenUse | None = None
        """Where that began."""

    @cached_property
    def values(self) -> Array:
        """With each filling, for the undefined bytes."""
        return np.repeat(_FILLINGS[:, None], self.undefined.size, axis=1)

    def define(self, part: slice | Array) -> None:
        self.undefined[part] = self.computed[part] = False

    def inherit(self, use: UnwrittenUse) -> None:
        self.use = use._replace(first=min(use.first, self.first))


def fresh_images(case: Case) -> dict[str, int]:
    """Those whose every write is a step, each with the step that creates it."""
    assert case.recording
    return {name: step for step in case.recording.fresh_images for name in case.steps[step].buffers}


def unwritten_uses(
    case: Case, reference: Reference, leave_out: Callable[[list[int]], None], deadline: Deadline
) -> Iterator[UnwrittenUse]:
    """The first by each shader."""
    if not fresh_images(case):
        return
    follower, shaders = _Follower(case, reference, leave_out), set()
    for index, step in enumerate(case.steps):
        deadline.check()
        use = follower.take(index, step) if isinstance(step, Launch | Copy | Fill) else None
        if use and isinstance(user := case.steps[use.step], Launch) and user.shader not in shaders:
            shaders.add(user.shader)
            yield use


class _Follower:
    def __init__(self, case: Case, reference: Reference, leave_out: Callable[[list[int]], None]) -> None:
        self._case, self._reference, self._leave_out = case, reference, leave_out
        self._created, self._playback = fresh_images(case), Playback(case)
        self._untouched = set(self._created)
        self._images: dict[str, _Texels] = {}
        """Only those that a step has touched, and that have undefined texels."""
        self._touched: dict[int, tuple[Footprint, ...] | None] = {}
        self._batch = _FIRST_BATCH

    def take(self, index: int, step: Launch | Copy | Fill) -> UnwrittenUse | None:
        for name in self._untouched.intersection(step.buffers):
            self._untouched.remove(name)
            self._images[name] = self._new(name)
        if not (names := [name for name in dict.fromkeys(step.buffers) if name in self._images]):
            return None
        found = None
        if isinstance(step, Launch):
            found = self._take_launch(index, step, names)
        elif isinstance(step, Copy):
            found = self._take_copy(index, step)
        else:
            self._images[step.target].define(slice(step.offset, step.offset + step.size))
        for name in (each for each in names if not self._images[each].undefined.any()):
            del self._images[name]
        return found

    def _new(self, name: str) -> _Texels:
        return _Texels(self._created[name], self._case.buffers[name].nbytes)

    def _texels_of(self, name: str) -> _Texels:
        """Of an image that is about to be given undefined texels."""
        if name not in self._images:
            self._images[name] = self._new(name)
            self._images[name].define(slice(None))
        return self._images[name]

    def _take_copy(self, index: int, copy: Copy) -> UnwrittenUse | None:
        """A program may read back all of an image, and look only at what it has written."""
        source = self._images.get(copy.source)
        for piece in copy.pieces:
            read, written = (slice(at, at + copy.size) for at in (piece.source_offset, piece.target_offset))
            if source and copy.target in self._created:
                target = self._texels_of(copy.target)
                target.first = min(target.first, source.first)
                target.undefined[written], target.computed[written] = source.undefined[read], source.computed[read]
                if source.use or target.use:
                    target.values[:, written] = source.values[:, read]
            elif source and source.use and source.computed[read].any():
                return source.use._replace(last=index)
            elif copy.target in self._images:
                self._images[copy.target].define(written)
        if source and source.use and copy.target in self._images:
            self._images[copy.target].inherit(source.use)
        return None

    def _take_launch(self, index: int, launch: Launch, names: Sequence[str]) -> UnwrittenUse | None:
        if (touched := self._footprints(index)) is None:
            self._give_up(index, launch)
            return None
        read = [
            name for name in names if (self._reached(name, touched, writes=False) & self._images[name].undefined).any()
        ]
        use, results = self._tried(index, launch, read) if read else (None, {})
        for name in names:
            self._images[name].define(self._reached(name, touched, writes=True))
        found = None
        for name, values in results.items():
            width = self._case.buffers[name].numpy_dtype.itemsize
            differs = (values != values[0]).any(axis=0).reshape(-1, width).any(axis=1).repeat(width)
            differs &= self._reached(name, touched, writes=True)
            if use and differs.any() and name in self._created:
                target = self._texels_of(name)
                target.undefined[differs] = target.computed[differs] = True
                target.values[:, differs] = values[:, differs]
                target.inherit(use)
            elif use and differs.any():
                found = found or use._replace(last=index, result=name)
        return found

    def _give_up(self, index: int, launch: Launch) -> None:
        """It may have written anything."""
        self._leave_out([self._case.number_of(self._case.launch_steps.index(index))])
        for name in self._images.keys() & launch.writes:
            self._images[name].define(slice(None))

    def _footprints(self, index: int) -> tuple[Footprint, ...] | None:
        """In ever larger batches, since a program that repeats itself has soon written all of its images."""
        if index not in self._touched:
            case = self._case
            later = (at for at in case.launch_steps if at >= index)
            users = (at for at in later if not self._created.keys().isdisjoint(case.steps[at].buffers))
            steps = set(islice(users, self._batch))
            self._touched = dict.fromkeys(steps) | footprints(case, steps, self._reference)
            self._batch *= 2
        return self._touched[index]

    def _reached(self, name: str, touched: Sequence[Footprint], *, writes: bool) -> Array:
        """A bool for each byte of a buffer."""
        memory, start, stop = self._case.span(name)
        reached = np.zeros(stop - start, bool)
        for each in (each for each in touched if (each.memory, each.writes) == (memory, writes)):
            lengths = np.diff(each.runs.ravel().clip(start, stop), prepend=start, append=stop)
            reached |= np.repeat(np.arange(lengths.size) % 2 == 1, lengths)
        return reached

    def _tried(self, index: int, launch: Launch, read: Sequence[str]) -> tuple[UnwrittenUse | None, dict[str, Array]]:
        """If it uses undefined texels: where they come from, and the bytes that it leaves with each filling."""
        alone = self._playback.advance_to(index).alone(launch)
        if (load := self._first_load(alone, read)) is None:
            return None, {}
        outcomes = []
        for filling in range(_FILLINGS.size):
            filled = alone.with_inputs({name: self._filled(alone, name, filling) for name in read})
            outcomes.append(self._reference.run(filled, checks=False, kept=launch.writes))
        source = self._images[load.buffer or ""]
        byte = min((load.index or 0) * alone.buffers[load.buffer or ""].numpy_dtype.itemsize, source.computed.size - 1)
        use = source.use if source.use and source.computed[byte] else UnwrittenUse(index, load, source.first)
        if not all(each.ok for each in outcomes):
            self._give_up(index, launch)
            return None, {}
        return use, {name: np.stack([raw(each.buffers[name]) for each in outcomes]) for name in launch.writes}

    def _first_load(self, alone: Case, read: Sequence[str]) -> Finding | None:
        marked = {}
        for name in read:
            memory, start, stop = alone.span(name)
            mask = np.zeros(alone.buffers[memory].nbytes, bool)
            mask[start:stop] = self._images[name].undefined
            marked[memory] = replace(alone.buffers[memory], unwritten=mask)
        outcome = self._reference.run(alone.with_buffers(linked({**alone.buffers, **marked})), kept=read[:1])
        return next((each for each in outcome.faults if each.kind == "unwritten-read" and each.buffer in read), None)

    def _filled(self, alone: Case, name: str, filling: int) -> Array:
        texels, contents = self._images[name], alone.buffers[name].contents()
        filled = np.where(texels.undefined, texels.values[filling], raw(contents))
        return filled.view(contents.dtype).reshape(contents.shape)
