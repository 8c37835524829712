"""A remark for each check of order or layout that a recording calls for, and that can't be made."""

from collections.abc import Collection, Iterator, Sequence

from spvdbg.record.journal import Journal
from spvdbg.record.steps import Draft

_MOST_NAMED = 3


def of_checks_left_out(journals: Sequence[Journal], draft: Draft) -> Iterator[str]:
    if names := sorted({name for each in journals for name in each.other_commands}.difference(draft.gaps)):
        yield (
            f"The program also uses {', '.join(names)}. Launches are checked on the bytes that these left, "
            "but a barrier that is missing beside them would not be found."
        )
    if draft.without_layouts:
        yield f"Layouts are not checked for {_listed(draft.without_layouts)}: they may change with no barrier."
    if draft.aliased_images:
        yield f"Barriers are not checked between {_listed(draft.aliased_images)} and what shares the same memory."
    if draft.linear_images:
        yield f"Barriers are not checked between the host and {_listed(draft.linear_images)}, with linear tiling."
    if waits := sorted({name for each in journals for name in each.vague_waits}):
        yield f"What a wait for {' or for '.join(waits)} covers is not checked: it is taken to order all earlier work."


def _listed(images: Collection[str]) -> str:
    names = list(images)
    if names[_MOST_NAMED:]:
        names[_MOST_NAMED:] = [f"{len(names) - _MOST_NAMED:,} more"]
    return f"the images {', '.join(names[:-1])} and {names[-1]}" if names[1:] else f"the image {names[0]}"
