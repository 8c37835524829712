"""What a recording has beyond a case: the device that ran it, and what that device really wrote."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from spvdbg.case.steps import HostWrite


@dataclass(frozen=True)
class Recorded:
    """One launch."""

    number: int
    """Among all of the program's dispatches, recorded or not."""
    results: tuple[HostWrite, ...] | None = field(default=None, repr=False)
    """None if the program ended before the device did."""
    indirect: str | None = None
    """The buffer that its workgroup counts came from."""
    overlong: tuple[tuple[int, int, int], ...] = ()
    """The set and binding of each descriptor that passes the end of its VkBuffer, and by how many bytes."""
    missized: tuple[tuple[int, int], ...] = ()
    """The SpecId and the size of each specialization constant given another than its type's. The launch's is right."""


@dataclass(frozen=True)
class Recording:
    device: Mapping[str, Any] = field(repr=False)
    """A `DeviceInfo`, as JSON has it."""
    launches: tuple[Recorded, ...] = field(repr=False)
    commands: tuple[str, ...] = field(repr=False)
    """For each step, the program's call. Empty for bytes that were found to have changed."""
    gaps: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    """What the layer can't follow, with the numbers of the launches that are left out because of it."""
    remarks: tuple[str, ...] = ()
    """Such as how the program ended."""
