"""Code that tests an access to one texel against the size of its image."""

from functools import cached_property
from typing import NamedTuple

from spvdbg.spirv.analysis.images import TexelAccess, texel_access
from spvdbg.spirv.editor import Code, Editor
from spvdbg.spirv.instruction import Instruction

_CUBE_FACES = 6


class TexelAxis(NamedTuple):
    name: str
    at: int
    length: int
    """Both are the ids of unsigned words."""


def words_of(editor: Editor, code: Code, value: int) -> list[int]:
    """Each component of an integer, as an unsigned word."""
    type_, word = editor.module.type_of(value), editor.int_type()
    if type_.scalar.id != word:
        opcode = "OpBitcast" if type_.scalar.width == 32 else "OpSConvert"
        value = code.value(opcode, editor.vector_of(word, type_.lanes), value)
    return _components(editor, code, value, type_.lanes)


def coordinates_of(editor: Editor, code: Code, texel: TexelAccess) -> list[int]:
    """A word for each axis, with any offset added."""
    found = words_of(editor, code, texel.coordinates)[: len(texel.axes)]
    for axis, step in enumerate(words_of(editor, code, texel.offset) if texel.offset else ()):
        found[axis] = code.value("OpIAdd", editor.int_type(), found[axis], step)
    return found


def _components(editor: Editor, code: Code, value: int, lanes: int) -> list[int]:
    if lanes == 1:
        return [value]
    return [code.value("OpCompositeExtract", editor.int_type(), value, str(lane)) for lane in range(lanes)]


class TexelBounds:
    """Adds to `code`, which must come just before the access or stand in its place."""

    def __init__(self, editor: Editor, code: Code, access: Instruction) -> None:
        texel = texel_access(editor.module, access)
        assert texel
        self._editor, self._code, self._access, self._texel, self._word = editor, code, access, texel, editor.int_type()
        editor.require("OpCapability", "ImageQuery")
        image = texel.image
        if (given := editor.module.type_of(image)).kind == "pointer":
            image = code.value("OpLoad", given.element.id, image)
        self.axes: list[TexelAxis] = []
        """Any level comes first."""
        level = editor.uint(0)
        if texel.level and editor.module.constant(texel.level) != 0:
            levels = code.value("OpImageQueryLevels", self._word, image)
            self.axes.append(TexelAxis("level", words_of(editor, code, texel.level)[0], levels))
            level = self._held(self.axes[0])
        self._level = level
        self.axes += map(TexelAxis, texel.axes, coordinates_of(editor, code, texel), self._sizes(image))

    def _sizes(self, image: int) -> list[int]:
        editor, code, type_ = self._editor, self._code, self._texel.type
        lanes = type_.dimensions + type_.is_arrayed
        if type_.is_storage or type_.is_multisampled or type_.dim == "Buffer":
            size = code.value("OpImageQuerySize", editor.vector_of(self._word, lanes), image)
        else:
            size = code.value("OpImageQuerySizeLod", editor.vector_of(self._word, lanes), image, self._level)
        sizes = _components(editor, code, size, lanes)
        if type_.dim != "Cube":
            return sizes
        faces = editor.uint(_CUBE_FACES)
        return [*sizes[:2], code.value("OpIMul", self._word, sizes[2], faces) if type_.is_arrayed else faces]

    def _held(self, axis: TexelAxis) -> int:
        """The nearest that is inside."""
        editor, code = self._editor, self._code
        last = code.value("OpISub", self._word, axis.length, editor.uint(1))
        return code.glsl("SClamp", self._word, axis.at, editor.uint(0), last)

    @cached_property
    def is_inside(self) -> int:
        code, truth = self._code, self._editor.bool_type()
        found, *others = (code.value("OpULessThan", truth, each.at, each.length) for each in self.axes)
        for each in others:
            found = code.value("OpLogicalAnd", truth, found, each)
        return found

    @cached_property
    def clamped(self) -> Instruction:
        """The access, to the nearest texel that exists."""
        editor, code, texel = self._editor, self._code, self._texel
        held = [self._held(each) for each in self.axes if each.name != "level"]
        for axis, step in enumerate(words_of(editor, code, texel.offset) if texel.offset else ()):
            held[axis] = code.value("OpISub", self._word, held[axis], step)
        signed = editor.vector_of(editor.int_type(signed=True), len(held))
        whole = (
            code.value("OpCompositeConstruct", editor.vector_of(self._word, len(held)), *held) if held[1:] else held[0]
        )
        access = self._access.with_operand(1, code.value("OpBitcast", signed, whole))
        # Of a fetch's optional operands, the level comes first.
        return access.with_operand(3, self._level) if self.axes[0].name == "level" else access

    def read_or_zero(self) -> None:
        """Adds the read. It needs no branch, since the clamped texel exists."""
        editor, code, access = self._editor, self._code, self.clamped._replace(result=self._editor.new_id())
        type_, is_inside = editor.module.type(access.type_id or 0), self.is_inside
        code.instructions.append(access)
        if type_.lanes > 1:
            lanes = editor.vector_of(editor.bool_type(), type_.lanes)
            is_inside = code.value("OpCompositeConstruct", lanes, *[is_inside] * type_.lanes)
        code.value(
            "OpSelect", type_.id, is_inside, access.result or 0, editor.null(type_.id), result=self._access.result
        )
