"""Finds the quirks with which the reference executor gives what someone else's GPU gave."""

import logging
from collections.abc import Callable, Mapping
from functools import cache
from itertools import combinations

from spvdbg.case.arrays import Array
from spvdbg.case.compare import compare
from spvdbg.case.model import Case
from spvdbg.devices.device import Reference
from spvdbg.devices.quirks import SUBGROUP_SIZES, subgroup_size_of

_FLOAT_ARITHMETIC = {"OpFAdd", "OpFSub", "OpFMul", "OpFDiv", "OpFConvert", "OpExtInst", "OpDot", "Fma"}

# Whether a quirk can matter to shaders with these operations. Those with the grossest effects come first.
_MATTERS: dict[str, Callable[[set[str]], bool]] = {
    "unsigned-srem": lambda used: "OpSRem" in used or "OpSMod" in used,
    "nan-pow": lambda used: "Pow" in used,
    "naive-tanh": lambda used: "Tanh" in used,
    "alias-blocks": lambda used: True,
    "zero-memory": lambda used: True,
    "reverse-order": lambda used: True,
    **{
        f"subgroup-{size}": lambda used: any(
            each.startswith(("OpGroupNonUniform", "OpControlBarrier")) for each in used
        )
        for size in sorted(SUBGROUP_SIZES[2:], key=lambda size: size not in (32, 64))
        if size != 8
    },
    "row-subgroups": lambda used: any(each.startswith("OpGroupNonUniform") for each in used),
    **dict.fromkeys(("flush-denormals", "fuse", "round-to-zero"), lambda used: not used.isdisjoint(_FLOAT_ARITHMETIC)),
    "split-fma": lambda used: "Fma" in used,
}

log = logging.getLogger(__name__)


def reproducing_quirks(case: Case, observed: Mapping[str, Array], reference: Reference) -> frozenset[str] | None:
    """The fewest that give the observed outputs to within the case's tolerance. None if no combination does."""
    outputs = {name: observed[name] for name in case.outputs if name in observed}
    used = {
        name for shader in case.first_launches for each in shader.instructions for name in (each.opcode, each.operation)
    }
    candidates = [quirk for quirk, matters in _MATTERS.items() if matters(used)]

    @cache
    def differing(quirks: frozenset[str]) -> float:
        log.info("trying the quirks: %s", ", ".join(sorted(quirks)) or "none")
        outcome = reference.with_quirks(quirks).run(case, checks=False)
        return compare(outcome.buffers, outputs, case.rtol, case.atol).wrong if outcome.ok else float("inf")

    def fits(quirks: frozenset[str], more: str) -> bool:
        return more not in quirks and not (subgroup_size_of(quirks) and subgroup_size_of([more]))

    best: frozenset[str] = frozenset()
    while differing(best):
        larger = [best | {each} for each in candidates if fits(best, each)]
        closest = next((each for each in larger if not differing(each)), None) or min(
            larger, key=differing, default=best
        )
        if differing(closest) >= differing(best):
            # Two quirks may each leave every element wrong, and together none.
            pairs = (frozenset(pair) for pair in combinations(candidates, 2) if fits(frozenset(pair[:1]), pair[1]))
            return next((each for each in pairs if not differing(each)), None)
        best = closest
    return best
