"""Finds the steps that state a layout for an image which it isn't in, or which their use of it doesn't allow."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterator
from typing import Literal, NamedTuple

from spvdbg.case.buffers import Span
from spvdbg.case.model import Case
from spvdbg.case.steps import Barrier, Copy, Fill, Launch, Step
from spvdbg.rules.ordering.accesses import spans_of, used_views

Purpose = Literal["a storage image", "a sampled image", "the source", "the target", "the old layout"]
ALLOWED: dict[Purpose, tuple[str, ...]] = {
    "a storage image": ("GENERAL",),
    "the source": ("TRANSFER_SRC_OPTIMAL", "GENERAL"),
    "the target": ("TRANSFER_DST_OPTIMAL", "GENERAL"),
    "a sampled image": ("SHADER_READ_ONLY_OPTIMAL", "GENERAL"),
}
# For a colour image, each is another name for the same layout.
_SAME_AS = {"READ_ONLY_OPTIMAL": "SHADER_READ_ONLY_OPTIMAL", "ATTACHMENT_OPTIMAL": "COLOR_ATTACHMENT_OPTIMAL"}


class StatedLayout(NamedTuple):
    buffer: str
    span: Span
    layout: str
    purpose: Purpose
    reach: tuple[Span, ...] = ()
    """Of a launch's view. The layout matters only if the launch touches some of this."""


class WrongLayout(NamedTuple):
    step: int
    stated: StatedLayout
    actual: str
    """Empty if the fault is that the stated layout doesn't suit its purpose."""
    since: int
    """The step that gave it the actual layout."""


class _Layouts:
    """Of one memory, in stretches."""

    def __init__(self) -> None:
        self._starts = [0]
        self._layouts = [("", 0)]
        """For each stretch, with the step that set it."""

    def change(self, span: Span, layout: str, step: int) -> None:
        first, stop = bisect_left(self._starts, span.start), bisect_right(self._starts, span.stop)
        self._layouts[first:stop] = [(layout, step), self._layouts[stop - 1]]
        self._starts[first:stop] = span.start, span.stop

    def within(self, span: Span) -> Iterator[tuple[Span, str, int]]:
        for index in range(bisect_right(self._starts, span.start) - 1, bisect_left(self._starts, span.stop)):
            yield span._replace(start=max(span.start, self._starts[index])), *self._layouts[index]


def wrong_layouts(case: Case) -> Iterator[WrongLayout]:
    """In order. Until a transition has set an image's layout, any is taken to be right."""
    memories: dict[str, _Layouts] = defaultdict(_Layouts)
    for index, step in enumerate(case.steps):
        for stated in (each for each in _stated(step, case) if each.layout):
            if not _suits(stated):
                yield WrongLayout(index, stated, "", index)
                continue
            for span, actual, since in memories[stated.span.memory].within(stated.span):
                if actual and _plain(actual) != _plain(stated.layout):
                    yield WrongLayout(index, stated._replace(span=span), actual, since)
                    break
        for each in step.transitions if isinstance(step, Barrier) else ():
            span = case.span(each.buffer)
            memories[span.memory].change(span, each.new_layout, index)


def _plain(layout: str) -> str:
    return _SAME_AS.get(layout, layout)


def _suits(stated: StatedLayout) -> bool:
    """A layout that has only a number is of some extension, and may be good for anything."""
    if stated.purpose not in ALLOWED or stated.layout.startswith(("LAYOUT_", "SHARED_PRESENT")):
        return True
    return _plain(stated.layout) in ALLOWED[stated.purpose]


def _stated(step: Step, case: Case) -> Iterator[StatedLayout]:
    def part(buffer: str, offset: int, size: int, layout: str, purpose: Purpose) -> StatedLayout:
        memory, start, _ = case.span(buffer)
        return StatedLayout(buffer, Span(memory, start + offset, start + offset + size), layout, purpose)

    match step:
        case Launch() if any(each.texels for each in step.views):
            for binding, view in used_views(step):
                purpose: Purpose = "a storage image" if binding.kind == "storage-image" else "a sampled image"
                reach = tuple(spans_of(view, case))
                for span in reach if view.texels else ():
                    assert view.texels
                    yield StatedLayout(view.buffer, span, view.texels.layout, purpose, reach)
        case Copy() if step.source_layout or step.target_layout:
            yield part(step.source, step.source_offset, step.source_size, step.source_layout, "the source")
            yield part(step.target, step.target_offset, step.target_size, step.target_layout, "the target")
        case Fill() if step.layout:
            yield part(step.target, step.offset, step.size, step.layout, "the target")
        case Barrier():
            for each in (each for each in step.transitions if each.old_layout != "UNDEFINED"):
                yield StatedLayout(each.buffer, case.span(each.buffer), each.old_layout, "the old layout")
