"""Code that says which of an image's bytes an access reaches."""

from spvdbg.case.images.model import ImageView
from spvdbg.rewrite.instrument.instrumenter import Instrumenter
from spvdbg.spirv.analysis.images import TexelAccess
from spvdbg.spirv.editor import Code
from spvdbg.spirv.texel_bounds import coordinates_of, words_of

NO_TEXEL = 1 << 31
"""The offset of a texel that is out of bounds. No image is as large."""


def texel_offset(editor: Instrumenter, code: Code, texel: TexelAccess, view: ImageView) -> int:
    """A word that counts bytes from the start of the image's array."""
    word, truth, coordinates = editor.word, editor.truth, coordinates_of(editor, code, texel)
    level = words_of(editor, code, texel.level)[0] if texel.level else editor.uint(0)
    found = editor.uint(NO_TEXEL)
    for number in range(len(view.levels) if texel.level else 1):
        width, height, planes = view.extent_at(number)
        sizes = [*(width, height, planes)[: texel.type.dimensions], planes]
        tests = [code.value("OpIEqual", truth, level, editor.uint(number))]
        terms, stride = [editor.uint(view.offset_at(number))], view.format.texel_bytes
        for at, size in zip(coordinates, sizes, strict=False):
            tests.append(code.value("OpULessThan", truth, at, editor.uint(size)))
            terms.append(code.value("OpIMul", word, at, editor.uint(stride)))
            stride *= size
        is_inside, offset = editor.fold(code, "OpLogicalAnd", truth, tests), editor.fold(code, "OpIAdd", word, terms)
        found = code.value("OpSelect", word, is_inside, offset, found)
    return found
