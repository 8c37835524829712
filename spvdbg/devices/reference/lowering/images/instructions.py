"""A row for each image instruction."""

from collections.abc import Callable

from spvdbg.case.images.model import CUBE_FACES
from spvdbg.devices.reference.ir import Node, Unsupported
from spvdbg.devices.reference.lowering.context import Context, Pointer, Subscript, Value
from spvdbg.devices.reference.lowering.images.cubes import projected
from spvdbg.devices.reference.lowering.images.descriptors import (
    GivenImage,
    chosen,
    images_of,
    level_of,
    lower_descriptors,
    of_the_image,
    pick_descriptor,
    samplers_of,
)
from spvdbg.devices.reference.lowering.images.sampling import Lookup
from spvdbg.devices.reference.lowering.images.texels import (
    FoundTexel,
    find_texel,
    read_texel,
    region_of,
    swizzled,
    write_texel,
)
from spvdbg.spirv.analysis.images import image_operands

_WITHOUT_EFFECT = {"SignExtend", "ZeroExtend", "Nontemporal", "VolatileTexel"}
_OF_THE_MEMORY_MODEL = {"MakeTexelAvailable", "MakeTexelVisible", "NonPrivateTexel"}


def _operands(c: Context, *known: str) -> dict[str, Value]:
    """The instruction's optional operands, by name."""
    found = {name.removesuffix("KHR"): ids for name, ids in image_operands(c.instruction).items()}
    if others := found.keys() - {*known, *_WITHOUT_EFFECT, *_OF_THE_MEMORY_MODEL}:
        raise Unsupported(f"the reference executor does not run {c.instruction.opcode} with {min(others)}")
    return {name: tuple(scalar for id_ in ids for scalar in c.value(id_)) for name, ids in found.items()}


def _words(value: Value) -> Value:
    return tuple(each.resized("i32", signed=True) for each in value)


def _singles(c: Context, value: Value) -> Value:
    return tuple(c.floats.converted(each, "float") for each in value)


def _offset(c: Context, operands: dict[str, Value], count: int) -> Value:
    given = _words(operands.get("ConstOffset") or operands.get("Offset") or ())
    return (*given, *[c.builder.zero] * count)[:count]


def _as_result(c: Context, colour: Value) -> Value:
    type_, wanted = c.result_scalar, colour[: c.result_type.lanes]
    if colour[0].is_float:
        return tuple(c.floats.converted(each, type_) for each in wanted)
    return tuple(each.resized(type_, c.result_type.scalar.signed) for each in wanted)


def _texel(c: Context, image: GivenImage, operands: dict[str, Value], verb: str) -> FoundTexel:
    coordinates = _words(c.operand(1))
    moved = tuple(map(Node.__add__, coordinates, _offset(c, operands, len(coordinates))))
    (level,) = _words(operands.get("Lod", (c.builder.zero,)))
    return find_texel(c, image, moved, level, verb)


def _read(c: Context) -> Value:
    operands = _operands(c, "Lod", "ConstOffset", "Offset")

    def read(image: GivenImage) -> Value:
        return _as_result(c, swizzled(image, read_texel(c, _texel(c, image, operands, "reads"))))

    return of_the_image(c, c.scalar(0), read)


def _write(c: Context) -> None:
    operands, colour = _operands(c), c.operand(2)
    for image in images_of(c, c.scalar(0)):
        write_texel(c, _texel(c, image, operands, "writes"), colour)


def _texel_pointer(c: Context) -> None:
    choices, type_ = [], c.result_type.element
    for image in images_of(c, c.scalar(0)):
        if (format_ := image.texels.format).texel_bytes != type_.packed_bytes or len(format_.channels) > 1:
            raise ValueError(f"{format_.name} has no atomics")
        found = _texel(c, image, {}, "updates")
        subscript = Subscript(found.number, format_.texel_bytes, None)
        pointer = Pointer(region_of(c, image), image.variable, type_, image.when, image.view, subscripts=(subscript,))
        choices.append(pointer._replace(reaches_texel=found.is_reached))
    c.define(c.instruction.result or 0, None, tuple(choices))


def _size(c: Context) -> Value:
    (level,) = _words(c.operand(1)) if c.instruction.opcode.endswith("Lod") else (c.builder.zero,)

    def size(image: GivenImage) -> Value:
        sizes = list(level_of(c, image, level).sizes)
        if image.type.dim == "Cube":
            sizes[-1] //= CUBE_FACES
        is_missing = image.when & ~level.below(image.texels.levels)
        return tuple(c.undefined(each, is_missing, "the view has no such level", level) for each in sizes)

    return _as_result(c, of_the_image(c, c.scalar(0), size))


def _levels(c: Context) -> Value:
    return of_the_image(c, c.scalar(0), lambda image: (c.builder.const(c.result_scalar, image.texels.levels),))


def _looked_up(c: Context, operands: dict[str, Value], take: Callable[[Lookup], Value]) -> Value:
    """With whichever image and sampler the instruction is given."""
    (image_number, sampler_number), coordinates = c.operand(0), _singles(c, c.operand(1))
    choices = []
    for image in images_of(c, image_number):
        dimensions, face = image.type.dimensions, None
        used = coordinates[: dimensions + image.type.is_arrayed]
        if image.type.dim == "Cube":
            if "Lod" not in operands:
                raise Unsupported("the reference executor samples a cube only at an explicit level")
            face, on_face = projected(c, coordinates[:3])
            used = (*on_face, *coordinates[3 : 3 + image.type.is_arrayed])
        if "Proj" in c.instruction.opcode:
            used = tuple(c.floats.divide(each, coordinates[dimensions]) for each in used)
        for each in used:
            c.sink(each, "an address")
        for sampler, when in samplers_of(c, sampler_number).items():
            lookup = Lookup(c, image, sampler, image.when & when, used, _offset(c, operands, dimensions), face)
            choices.append((lookup.when, _as_result(c, take(lookup))))
    return chosen(choices)


def _sample(c: Context) -> Value:
    operands = _operands(c, "Lod", "Grad", "ConstOffset", "Offset")

    def sample(lookup: Lookup) -> Value:
        if "Lod" in operands:
            return lookup.at_level(*_singles(c, operands["Lod"]))
        both = _singles(c, operands["Grad"])
        return lookup.at_level(lookup.lod_of([both[: len(both) // 2], both[len(both) // 2 :]]))

    return _looked_up(c, operands, sample)


def _gather(c: Context) -> Value:
    operands, component = _operands(c, "ConstOffset", "Offset", "ConstOffsets"), c.number(c.instruction.id_at(2))
    listed = _words(operands.get("ConstOffsets", ()))
    offsets = [listed[at : at + 2] for at in range(0, len(listed), 2)]
    return _looked_up(c, operands, lambda lookup: lookup.gathered(component, offsets))


def _of_depth(c: Context) -> Value:
    raise Unsupported(f"the reference executor has no depth comparisons, such as {c.instruction.opcode}")


INSTRUCTIONS: dict[str, Callable[[Context], Value | None]] = {
    "OpSampledImage": lambda c: (c.operand(0)[0], c.scalar(1)),
    "OpImage": lambda c: c.operand(0)[:1],
    "OpImageRead": _read,
    "OpImageFetch": _read,
    "OpImageWrite": _write,
    "OpImageTexelPointer": _texel_pointer,
    "OpImageQuerySize": _size,
    "OpImageQuerySizeLod": _size,
    "OpImageQueryLevels": _levels,
    "OpImageSampleExplicitLod": _sample,
    "OpImageSampleProjExplicitLod": _sample,
    "OpImageGather": _gather,
    **dict.fromkeys(
        ("OpImageSampleDrefExplicitLod", "OpImageSampleProjDrefExplicitLod", "OpImageDrefGather"), _of_depth
    ),
}
ON_DESCRIPTORS: dict[str, Callable[[Context], Value]] = {
    "OpVariable": lower_descriptors,
    "OpAccessChain": pick_descriptor,
    "OpInBoundsAccessChain": pick_descriptor,
    # A combined image sampler is the image and the sampler of one descriptor.
    "OpLoad": lambda c: c.operand(0) * len(c.scalar_types(c.result_type)),
}
"""For a pointer of the storage class UniformConstant."""


def is_on_descriptors(c: Context) -> bool:
    instruction = c.instruction
    pointer = instruction.id_at(0) if instruction.opcode == "OpLoad" else instruction.result or 0
    return c.module.type_of(pointer).storage == "UniformConstant"
