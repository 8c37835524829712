"""Images and samplers as values. Each is a number, which counts the descriptors of the shader's variables."""

from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from typing import NamedTuple

from spvdbg.case.images.model import Sampler
from spvdbg.devices.reference.ir import Node, Unsupported
from spvdbg.devices.reference.lowering.composites import picked
from spvdbg.devices.reference.lowering.context import Context, Descriptor, Value
from spvdbg.devices.reference.plan import TexelPlan
from spvdbg.spirv.analysis.images import image_users
from spvdbg.spirv.types import ImageType


class GivenImage(NamedTuple):
    """One that an instruction may be given."""

    variable: int
    view: int
    texels: TexelPlan
    type: ImageType
    when: Node
    """Whether this is the one."""


class Level(NamedTuple):
    """Of a view."""

    start: Node
    """How many of the image's texels come before it."""
    sizes: Value
    """Along each of the coordinates that name a texel."""


def lower_descriptors(c: Context) -> Value:
    """A variable's pointer is the number of its first."""
    variable, first = c.instruction.result or 0, len(c.descriptors)
    type_ = c.module.pointee(variable)
    if type_.descriptor.kind not in ("image", "sampled-image", "sampler"):
        raise Unsupported(f"the reference executor has no variables such as {c.module.label(variable)}")
    if type_.image_type and type_.image_type.is_multisampled:
        raise Unsupported("the reference executor has no multisampling")
    views: Sequence[int | None] = c.plan.views_of(variable)
    samplers: Sequence[Sampler | None] = c.plan.samplers_of(variable)
    count = len(views) if type_.image_type else len(samplers)
    if not count:
        raise ValueError("the launch binds nothing to it")
    for element in range(count if type_ is not type_.descriptor else 1):
        view, sampler = views[element] if views else None, samplers[element] if samplers else None
        c.descriptors.append(Descriptor(variable, view, sampler))
    return (c.builder.const("i64", first),)


def pick_descriptor(c: Context) -> Value:
    """An access chain into an array of them."""
    first, *indices = (c.value(each)[0] for each in c.instruction.ids)
    if not indices:
        return (first,)
    if first.op != "const":
        raise Unsupported("the reference executor can't index an array of descriptors that is chosen at run time")
    count = sum(each.variable == c.descriptors[first.low].variable for each in c.descriptors)
    index = indices[0].resized("i64", signed=True)
    c.sink(index, "an address")
    index = c.undefined_behaviour(index, ~index.below(count), f"the array has only {count} descriptors", index)
    return (first + index.apply("llvm.smax", 0).apply("llvm.smin", count - 1),)


def _reachable(c: Context, number: Node) -> Iterator[tuple[Descriptor, Node]]:
    for at, each in enumerate(c.descriptors):
        if not (when := number.eq(at)).is_always(0) and c.position in image_users(c.module, each.variable):
            yield each, when


def images_of(c: Context, number: Node) -> list[GivenImage]:
    found = []
    for (variable, view, _), when in _reachable(c, number):
        if view is not None and (type_ := c.module.pointee(variable).image_type):
            if (texels := c.plan.views[view].texels) is None:
                raise ValueError("the launch binds a plain buffer to its image")
            found.append(GivenImage(variable, view, texels, type_, when))
    if not found:
        raise ValueError("it is given no image")
    return found


def samplers_of(c: Context, number: Node) -> dict[Sampler, Node]:
    """Each that it may be, with whether it is."""
    found: dict[Sampler, Node] = {}
    for each, when in _reachable(c, number):
        if each.sampler:
            found[each.sampler] = found.get(each.sampler, c.builder.false) | when
    if not found:
        raise ValueError("it is given no sampler")
    return found


def of_the_image(c: Context, number: Node, make: Callable[[GivenImage], Value]) -> Value:
    """What `make` gives for whichever image it is."""
    return chosen([(each.when, make(each)) for each in images_of(c, number)])


def chosen(choices: Sequence[tuple[Node, Value]]) -> Value:
    """The value whose condition holds."""
    (_, first), *others = choices
    return reduce(lambda found, other: tuple(map(other[0].choose, other[1], found)), others, first)


def level_of(c: Context, image: GivenImage, level: Node) -> Level:
    """`level` must be one of the view's."""
    width, height, planes, *starts = _geometry(c, image)
    spatial = (width, height, planes)[: image.type.dimensions]
    if image.texels.levels > 1 and not level.is_always(0):
        spatial = tuple((each >> (level & 31)).apply("llvm.smax", 1) for each in spatial)
    has_layers = image.type.is_arrayed or image.type.dim == "Cube"
    return Level(picked(tuple(starts), level), (*spatial, planes) if has_layers else spatial)


def _geometry(c: Context, image: GivenImage) -> list[Node]:
    if c.plan.shape:
        return [c.builder.const("i32", each) for each in c.plan.shape.geometries[image.view]]
    return [c.field(f"geometry{image.view}_{at}").resized("i32") for at in range(3 + image.texels.levels)]
