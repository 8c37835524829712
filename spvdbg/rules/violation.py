"""What a rule finds."""

from dataclasses import dataclass, field
from typing import Literal

from spvdbg.rewrite.edit import Edit


@dataclass(frozen=True)
class Violation:
    """A static rule that a shader or a launch breaks."""

    rule: str
    message: str
    remedy: str
    verdict: Literal["invalid-module", "invalid-launch"] = "invalid-module"
    launch: int | None = None
    position: int | None = None
    ids: tuple[int, ...] = ()
    fix: tuple[Edit, ...] = field(default=(), compare=False, repr=False)
    keeps_meaning: bool = field(default=False, repr=False)
    """What the shader is meant to compute is clear in spite of it, so the reference executor's result counts."""
    is_note: bool = False
    """It can't change a result, like a capability that is declared and never used. It is never blamed."""
