"""Takes each of the two runs through its steps, and remembers what wrote each word."""

from collections.abc import Generator, Iterator, Sequence
from dataclasses import replace

import numpy as np

from spvdbg.case.arrays import Array, bits, raw
from spvdbg.case.compare import Mask
from spvdbg.case.model import Case
from spvdbg.case.steps import Barrier, Copy, Fill, HostWrite, Launch, Step
from spvdbg.comparison.recorded.playback import Playback, recorded_device, writes_of
from spvdbg.comparison.run import places_in
from spvdbg.comparison.state import State
from spvdbg.devices.changes import in_memory
from spvdbg.devices.device import Reference
from spvdbg.devices.outcome import StepOutcome

BY_HOST, BY_FILL = -1, -2
"""In place of a launch's index. What nothing has written counts as the host's."""
_WORD = 4


class RunEnded(Exception):
    """A run has no result for a launch."""


class LastWriters:
    """The launch that last changed each word. A copy passes its source's on."""

    def __init__(self, case: Case) -> None:
        self._case = case
        self._words: dict[str, Array] = {}

    def of(self, name: str, element: int) -> int:
        memory, start, _ = self._case.span(name)
        word = (start + element * self._case.buffers[name].numpy_dtype.itemsize) // _WORD
        return int(self._words[memory][word]) + BY_HOST if memory in self._words else BY_HOST

    def take_launch(self, index: int, name: str, changed: Mask) -> None:
        memory, start, _ = self._case.span(name)
        offsets = start + np.flatnonzero(changed) * self._case.buffers[name].numpy_dtype.itemsize
        self._all(memory)[offsets // _WORD] = index - BY_HOST

    def take_command(self, step: Step) -> None:
        match step:
            case HostWrite() if self._case.span(step.target).memory in self._words:
                self._part(step.target, step.offset, step.data.size)[:] = 0
            case Fill():
                self._part(step.target, step.offset, step.size)[:] = BY_FILL - BY_HOST
            case Copy() if any(self._case.span(name).memory in self._words for name in step.buffers):
                for piece in step.pieces:
                    source = self._part(piece.source, piece.source_offset, piece.size)
                    self._part(piece.target, piece.target_offset, piece.size)[:] = source

    def _part(self, name: str, offset: int, size: int) -> Array:
        memory, start, _ = self._case.span(name)
        return self._all(memory)[(start + offset) // _WORD :][: size // _WORD]

    def _all(self, memory: str) -> Array:
        """Zero stands for the host, so that pages which no launch writes take no room."""
        if memory not in self._words:
            self._words[memory] = np.zeros(self._case.buffers[memory].nbytes // _WORD + 1, np.int32)
        return self._words[memory]


class Side:
    """A recording gives what its device wrote, and a plain case what the reference executor writes."""

    def __init__(self, case: Case, reference: Reference) -> None:
        self.case, self.places, self.writers = case, places_in(case), LastWriters(case)
        self.reference = reference.judging(recorded_device(case.recording)) if case.recording else reference
        self.device = recorded_device(case.recording) if case.recording else reference.info
        playback = Playback(case) if case.recording else None
        self.state = playback.state if playback else State(case)
        """Just before the launch that it has been taken to."""
        self._outcomes = iter(playback) if playback else self._executed()
        self._outcome: StepOutcome | None = None
        self._results: dict[str, Array] | None = None

    def _executed(self) -> Generator[StepOutcome, None, None]:
        for each in self.reference.stream(self.case, checks=False):
            if each.ok:
                yield each
                self.state.advance(each.step, each.changes, None)

    def go_to(self, launch: int) -> StepOutcome:
        """Never backwards. Raises RunEnded."""
        while self._outcome is None or self._outcome.step < self.case.launch_steps[launch]:
            if self._outcome and self._outcome.launch is not None:
                for name in self.results():
                    self.writers.take_launch(self._outcome.launch, name, self.changed(name))
            elif self._outcome:
                self.writers.take_command(self.case.steps[self._outcome.step])
            self._outcome, self._results = next(self._outcomes, None), None
            if self._outcome is None:
                raise RunEnded
        return self._outcome

    def results(self) -> dict[str, Array]:
        """The buffers that this launch can write, as it left them."""
        assert self._outcome
        if self._results is None:
            self._results = self.state.after(self.case.steps[self._outcome.step].writes, self._outcome.changes)
        return self._results

    def after(self, name: str) -> Array:
        """Any buffer, as this launch left it."""
        assert self._outcome
        if name in (results := self.results()):
            return results[name].reshape(-1)
        return self.state.after([name], self._outcome.changes)[name].reshape(-1)

    def changed(self, name: str) -> Mask:
        return np.asarray(bits(self.after(name)) != bits(self.state.view(name)).reshape(-1))


class Twin:
    """The bad run's memories, holding the good run's values wherever a launch was found to agree with its partner.

    So a launch's inputs here are its partner's bit for bit, however far the two runs have drifted apart.
    """

    def __init__(self, case: Case) -> None:
        self.case, self.state, self.writers = case, State(case), LastWriters(case)
        self._step = 0

    def go_to(self, launch: int) -> None:
        for index in range(self._step, self.case.launch_steps[launch]):
            if not isinstance(step := self.case.steps[index], Launch):
                self.state.advance(index, [in_memory(self.case, each) for each in writes_of(step, self.state)], None)
                self.writers.take_command(step)
        self._step = self.case.launch_steps[launch]

    def put(self, launch: int, name: str, values: Array, changed: Mask) -> None:
        """As that launch's result. `values` may be of another type and size."""
        now = self.state.view(name).reshape(-1)
        count = min(now.nbytes, values.nbytes) // now.itemsize
        if (indices := np.flatnonzero(changed[:count])).size:
            part = slice(indices[0], indices[-1] + 1)
            new = raw(values)[: count * now.itemsize].view(bits(now).dtype)
            merged = np.where(changed[part], new[part], bits(now)[part])
            write = HostWrite(name, raw(merged), int(indices[0]) * now.itemsize)
            self.state.advance(self.case.launch_steps[launch], [in_memory(self.case, write)], None)
            self.writers.take_launch(launch, name, changed[:count])


def in_units_of(dtype: np.dtype[np.generic], changed: Mask, itemsize: int, count: int) -> Mask:
    """A mask of elements of `itemsize` bytes, as one of `count` elements of another type."""
    if itemsize != dtype.itemsize:
        each_byte = np.repeat(changed, itemsize)
        whole = each_byte[: each_byte.size // dtype.itemsize * dtype.itemsize]
        changed = whole.view(f"u{dtype.itemsize}") != 0
    return np.pad(changed[:count], (0, max(count - changed.size, 0)))


def block_case(state: State, launches: range) -> Case:
    """These launches and the commands between them. `state` is just before the first."""
    case = state.case
    if not launches:
        return Case({}, ())
    steps = case.steps[case.launch_steps[launches[0]] : case.launch_steps[launches[-1]] + 1]
    names = list(
        dict.fromkeys(name for step in steps if not isinstance(step, HostWrite | Barrier) for name in step.buffers)
    )
    kept = [part for step in steps for part in _within(step, names, case)]
    names += [name for step in kept for name in step.buffers]
    return replace(case.with_buffers(state.buffers(names)), expected={}, stages=b"").with_steps(kept)


def _within(step: Step, names: Sequence[str], case: Case) -> Iterator[Step]:
    """A host write names a whole memory, which may hold all of a model's weights."""
    if isinstance(step, HostWrite) and not step.addresses:
        write = in_memory(case, step)
        for name in names:
            memory, start, stop = case.span(name)
            low, high = max(start, write.offset), min(stop, write.offset + write.data.size)
            if memory == write.target and low < high:
                yield HostWrite(name, write.data[low - write.offset : high - write.offset], low - start)
    elif not isinstance(step, Barrier):
        yield step
