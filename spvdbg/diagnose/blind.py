"""The search when no trusted side can single out a launch: each kind of edit is tried on every shader at once."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import groupby

from spvdbg.diagnose.cure import FINDERS, edit_groups, ids_at, is_acceptable
from spvdbg.diagnose.diagnosis import Diagnosis
from spvdbg.diagnose.edit import Edit
from spvdbg.diagnose.investigation import Investigation, Mending
from spvdbg.diagnose.mend import toward_good_shader
from spvdbg.diagnose.search import Answer, minimise

Placed = tuple[int, Edit]


def search_blindly(inquiry: Investigation) -> Diagnosis:
    """A cure shows where the trouble is, but not whose fault it is: a changed rounding may be all that it did."""
    if inquiry.trusted.ok:
        ruled_out = "No static rule is broken, and the reference executor finds nothing undefined."
    else:
        ruled_out = (
            f"No static rule is broken. The reference executor gives no result: {inquiry.trusted.message.rstrip('.')}."
        )
    can_judge = inquiry.judge is not inquiry.on_device or (inquiry.case.expected and inquiry.symptom.status != "hang")
    by_good = toward_good_shader(inquiry) if can_judge else None
    mending = by_good[1] if by_good else cure_every_shader(inquiry, FINDERS) if can_judge else None
    if mending is None:
        return inquiry.conclude(
            "unknown", "The case fails, and no cause was found.", inquiry.what_went_wrong(), ruled_out
        )
    launch = mending.edits[0][0]
    summary = f"Editing {inquiry.case.launches[launch].entry} cures it, but the evidence doesn't say who is at fault."
    positions = mending.positions(launch)
    return replace(
        inquiry.conclude("unknown", summary, inquiry.what_went_wrong(), ruled_out, inquiry.what_is_right(mending)),
        launch=launch,
        positions=positions,
        ids=ids_at(inquiry.case.launches[launch].shader, positions),
        edits=mending.edits,
        mended=mending.case,
    )


def cure_every_shader(inquiry: Investigation, kinds: Iterable[str]) -> Mending | None:
    """The fewest edits of one of these kinds, in any of the shaders, with which the case passes."""
    launches = inquiry.case.launches

    def applied(placed: Sequence[Placed]) -> Mending | None:
        mending = inquiry.unmended
        for launch, group in groupby(placed, key=lambda each: each[0]):
            edits = [edit for _, edit in group]
            if not is_acceptable(launches[launch].shader, edits):
                return None
            mending = mending.then(launch, edits)
        return mending

    def judge(placed: Sequence[Placed]) -> Answer:
        mending = applied(placed)
        return inquiry.tries(placed[0][0], [edit for _, edit in placed], mending.case) if mending else "can't tell"

    for kind in kinds:
        groups = (
            (at, edit_groups(launches[at].shader, launches[at].entry, only=[kind]))
            for at in inquiry.case.first_launches.values()
        )
        placed = [(launch, edit) for launch, found in groups for _, edits in found for edit in edits]
        if placed and judge(placed) == "passes":
            return applied(minimise(placed, judge))
    return None
