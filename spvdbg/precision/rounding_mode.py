"""A driver may round everything toward zero. Errors that are carried don't cover all of that, so it is tried apart."""

from collections.abc import Iterable
from dataclasses import replace
from functools import lru_cache

from spvdbg.precision.judgement import Grade, Judgement
from spvdbg.precision.permission import Permission
from spvdbg.spirv.module import Module

OTHER_MODE = "round-to-zero"
"""The executor's quirk."""


def may_be_other_mode(judgement: Judgement, shaders: Iterable[Module]) -> bool:
    """It makes a long float16 sum drift further than is likely, and changes results that NoContraction makes exact."""
    if judgement.grade == Grade.DOUBTFUL and judgement.permission in (Permission.ROUNDING, Permission.INHERITED):
        return True
    return judgement.grade > Grade.PERMITTED and any(map(has_precise_results, shaders))


@lru_cache(maxsize=256)
def has_precise_results(shader: Module) -> bool:
    return any("NoContraction" in each.operands for _, each in shader.find("OpDecorate"))


def milder(usual: Judgement, in_other_mode: Judgement) -> Judgement:
    if in_other_mode.grade >= usual.grade:
        return usual
    return replace(usual, grade=max(in_other_mode.grade, Grade.PERMITTED), permission=Permission.ROUNDING)
