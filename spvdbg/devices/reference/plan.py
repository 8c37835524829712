"""What a kernel is compiled for, and what compiling it leaves for the host to know."""

from dataclasses import dataclass
from enum import IntFlag
from typing import Literal, NamedTuple

from spvdbg.case.images.formats import TexelFormat
from spvdbg.case.images.model import BoundSampler, ImageView, Sampler
from spvdbg.spirv.module import Module
from spvdbg.spirv.reflect import Triple

PUSH_CONSTANTS = -1
"""The slot of the push constants. Buffers that overlap share a slot, and any other has its own."""
NOWHERE = -2
"""A slot with no bytes, for a pointer that can lead into no buffer."""
ADDRESSED = -1
"""The set of the views that a shader reaches by their addresses."""
WINDOW_BITS = 40
"""Each buffer's addresses lie in a window of their own, so one that strays far still tells where it came from."""
MEANINGFUL_FEATURES = frozenset(
    {"robustBufferAccess", "robustBufferAccess2", "cooperativeMatrixRobustBufferAccess", "maintenance8"}
    | {"robustImageAccess", "robustImageAccess2"}
)
"""They define what is otherwise undefined."""


def window_middle(number: int) -> int:
    return (2 * number + 3) << WINDOW_BITS - 1


class TexelPlan(NamedTuple):
    """What the code depends on of a view of an image. Its sizes may be left to the launch."""

    format: TexelFormat
    swizzle: str
    levels: int

    @classmethod
    def of(cls, view: ImageView | None) -> "TexelPlan | None":
        return cls(view.format, view.swizzle, len(view.levels)) if view else None


def geometry_of(view: ImageView | None) -> tuple[int, ...]:
    """Its width, its height and its depth or layers. Then, for each of its levels, the number of the first texel."""
    if view is None:
        return ()
    return *view.extent_at(0), *(view.offset_at(each) // view.format.texel_bytes for each in range(len(view.levels)))


class Placement(NamedTuple):
    """Where a view's buffer lies."""

    set: int
    binding: int
    slot: int
    offset: int = 0
    """Bytes from the start of the slot."""
    element: int = 0
    texels: TexelPlan | None = None


class Shape(NamedTuple):
    groups: Triple
    sizes: tuple[int, ...]
    """The bytes of each view."""
    geometries: tuple[tuple[int, ...], ...] = ()
    """Of each view, as `geometry_of` gives them."""


class ErrorPlan(NamedTuple):
    """How a kernel carries errors."""

    inexact_slots: frozenset[int] = frozenset()
    """Those that have errors when it starts."""
    across_launches: bool = False
    finds_culprits: bool = False
    log_slot: int | None = None
    """In a trace, the only buffer that gets errors."""
    exchanged: tuple[tuple[int, int], ...] = ()
    """As `Tracing` has them."""

    def stores_errors(self, region: "Region") -> bool:
        return region.kind == "buffer" and self.log_slot in (None, region.slot)

    def reads_errors(self, region: "Region") -> bool:
        return region.kind != "buffer" or (
            self.log_slot is None and (region.written or region.slot in self.inexact_slots)
        )


class Plan(NamedTuple):
    """Everything that the machine code depends on, and so the key under which it is cached."""

    module: Module
    entry: str
    checks: bool
    quirks: frozenset[str]
    subgroup_size: int
    views: tuple[Placement, ...]
    """In the order of the launch's."""
    partly_unwritten: frozenset[int]
    """Slots."""
    shape: Shape | None
    """If known, it spares many checks. If not, the kernel serves launches of any size."""
    optimised: bool = False
    width: int = 1
    """How many invocations run together, as the lanes of vectors."""
    screened: bool = False
    """Whether the checks are the quick ones, which give up where the full ones might report."""
    racing: frozenset[str] = frozenset()
    """The kinds of region in which a race is already known, so that screening looks for no more."""
    features: frozenset[str] = frozenset()
    """Those of `MEANINGFUL_FEATURES` that the device was created with."""
    perturbed: bool = False
    """Whether a launch can have it hold overflows at the largest number."""
    errors: ErrorPlan | None = None
    pushed_addresses: tuple[tuple[int, int], ...] = ()
    """The offset of each address in the push constants, with its view."""
    footprints: bool = False
    has_first_group: bool = False
    """Whether WorkgroupId counts from another than 0."""
    samplers: tuple[BoundSampler, ...] = ()

    def samplers_of(self, variable: int) -> list[Sampler]:
        """One, or those of an array of descriptors in order."""
        found = (each for each in self.samplers if (each.set, each.binding) == self._place_of(variable))
        return [each.sampler for each in sorted(found, key=lambda each: each.element)]

    def _place_of(self, variable: int) -> tuple[int, ...]:
        return tuple(self.module.decoration_number(variable, each) or 0 for each in ("DescriptorSet", "Binding"))

    def views_of(self, variable: int) -> list[int]:
        """The indices of a buffer variable's views: one, or those of an array of descriptors in order."""
        wanted = self._place_of(variable)
        found = (index for index, view in enumerate(self.views) if view[:2] == wanted)
        return sorted(found, key=lambda index: self.views[index].element)


@dataclass(eq=False)
class Region:
    """The memory of a variable, or of several that overlap."""

    kind: Literal["buffer", "shared", "private", "exchange", "input"]
    """Push constants are a buffer. Subgroup operations and cooperative matrices use an exchange."""
    size: int = 0
    """Bytes. A buffer's are known only at the launch."""
    slot: int | None = None
    starts_defined: bool = False
    overlaid: bool = False
    """It is laid out by its decorations."""
    is_punned: bool = False
    volatile: bool = False
    is_renewed: bool = False
    """It is unwritten again each time that its function is called."""
    granule: int = 8
    """Divides the address and the size of every access. Shadow memory has a cell for each."""
    read: bool = False
    written: bool = False

    @property
    def has_one_type(self) -> bool:
        """Whether each of its bytes is always accessed as the same type."""
        return not (self.overlaid or self.is_punned)

    @property
    def cells(self) -> int:
        return -(-self.size // self.granule)


class Trait(IntFlag):
    """Why an access is not ordered with another although a barrier lies between them, or both are atomic."""

    NONE = 0
    NOT_RELEASED = 1
    """No barrier orders it before another invocation's access."""
    NOT_ACQUIRED = 2
    """Nor after one."""
    WORKGROUP_SCOPE = 4
    SUBGROUP_SCOPE = 8


class Access(NamedTuple):
    """The detail of a `read` or `write` node, whose arguments are an index, a guard and any value."""

    region: Region
    stride: int
    offset: int
    """The address is index * stride + offset."""
    position: int
    variable: int | None = None
    view: int | None = None
    dtype: str = "uint32"
    atomic: bool = False
    volatile: bool = False
    traits: Trait = Trait.NONE


class Wait(NamedTuple):
    """The detail of a `wait` node: the invocation stops until all that can get here have done so."""

    scope: Literal["workgroup", "subgroup"] | None = None
    """Of a barrier."""
    orders: frozenset[str] = frozenset()
    """The kinds of region whose accesses a barrier orders."""
    site: int = 0


SiteKind = Literal[
    "bounds",
    "robust",
    "range",
    "stray",
    "access",
    "unwritten",
    "undefined",
    "behaviour",
    "sink",
    "passing",
    "barrier",
    "loop",
]


class Site(NamedTuple):
    """A check in the compiled code."""

    kind: SiteKind
    position: int
    text: str = ""
    """For the message: a verb, a reason, or what a value reaches."""
    variable: int | None = None
    slot: int | None = None
    view: int | None = None
    access: Access | None = None
    formats: tuple[str, ...] = ()
    """NumPy's names for the types of the values in its records."""


class Sites(dict[int, Site]):
    """Numbered from 1, so that a taint of 0 means a defined value."""

    def add(self, site: Site) -> int:
        self[len(self) + 1] = site
        return len(self)
