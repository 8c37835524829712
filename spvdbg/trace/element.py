"""One element of a buffer."""

import re
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from spvdbg.case.model import Case
from spvdbg.errors import SpvdbgError, did_you_mean


class Element(NamedTuple):
    buffer: str
    flat: int

    @classmethod
    def parse(cls, text: str, case: Case) -> "Element":
        """From `out[3, 4]`. One index alone counts through the whole buffer."""
        if not (match := re.fullmatch(r"\s*(.+?)\s*\[((?:\s*[0-9]{1,20}\s*,)*\s*[0-9]{1,20})?\s*\]\s*", text)):
            raise SpvdbgError(f"{text!r} names no element. Write it as in 'out[3,4]', with the quotes for the shell.")
        name, index = match[1], [int(each) for each in re.findall("[0-9]+", match[2] or "")]
        if name not in case.buffers:
            raise SpvdbgError(f"The case has no buffer {name!r}. {did_you_mean(name, case.buffers)}")
        buffer = case.buffers[name]
        shape = (buffer.size,) if len(index) == 1 else buffer.shape
        if len(index) != len(shape) or any(at >= length for at, length in zip(index, shape, strict=True)):
            raise SpvdbgError(f"{name} has shape {list(buffer.shape)}, so no element {index}. Count each index from 0.")
        return cls(name, int(np.ravel_multi_index(index, shape)) if index else 0)

    def name(self, case: Case) -> str:
        buffer = case.buffers[self.buffer]
        index = np.unravel_index(self.flat, buffer.shape) if self.flat < buffer.size else (self.flat,)
        name = f"{self.buffer}[{', '.join(map(str, index))}]"
        if (image := case.images.get(self.buffer)) and self.flat < buffer.size:
            return f"{name} ({image.describe_byte(self.flat * buffer.numpy_dtype.itemsize)})"
        return name

    def among(self, case: Case, names: Iterable[str]) -> "Element | None":
        """The same bytes, as an element of one of these buffers."""
        memory, start, _ = case.span(self.buffer)
        byte = start + self.flat * case.buffers[self.buffer].numpy_dtype.itemsize
        for name in names:
            if (span := case.span(name)).memory == memory and span.start <= byte < span.stop:
                return Element(name, (byte - span.start) // case.buffers[name].numpy_dtype.itemsize)
        return None
