"""Names the bytes that a process's steps reach. Ranges that overlap share a memory. The rest is left out."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable, Iterator

import numpy as np

from spvdbg.case.arrays import numpy_dtype
from spvdbg.case.buffers import Buffer, Span
from spvdbg.case.images.model import Image
from spvdbg.devices.changes import joined
from spvdbg.record.journal import Use

_BLOCK = 256  # the layer's, and the largest alignment that a device may ask for


class Memories:
    def __init__(self, uses: Iterable[Use], buffers: dict[str, Buffer]) -> None:
        """It adds to `buffers`. Every memory starts as zeros, as the layer's shadow does."""
        self._buffers, self._ranges, self._counts = buffers, dict[tuple[Span, str], str](), Counter[str]()
        self._apart: dict[tuple[bytes, str], str] = {}
        blocks = {
            Span(str(each.memory), each.start // _BLOCK * _BLOCK, -(-(each.start + each.size) // _BLOCK) * _BLOCK)
            for each in uses
        }
        self._spans = joined(list(blocks))
        self._names = [f"memory{len(buffers) + index}" for index in range(len(self._spans))]
        for name, (_, start, stop) in zip(self._names, self._spans, strict=True):
            buffers[name] = Buffer("uint8", (stop - start,), np.zeros(stop - start, np.uint8), fill=0)

    def parts(self, memory: int, start: int, size: int) -> Iterator[tuple[Span, int]]:
        """Those that are kept, each with where it starts among the bytes asked for."""
        wanted = Span(str(memory), start, start + size)
        for index in range(max(bisect_right(self._spans, wanted) - 2, 0), len(self._spans)):
            if (kept := self._spans[index]) >= Span(wanted.memory, wanted.stop, 0):
                return
            if kept.overlaps(wanted):
                low, high = max(start, kept.start), min(wanted.stop, kept.stop)
                yield Span(self._names[index], low - kept.start, high - kept.start), low - start

    def span(self, use: Use) -> Span:
        return next(self.parts(use.memory, use.start, use.size))[0]

    def range(self, span: Span, dtype: str, label: str) -> str:
        dtype, length = _fitted(dtype, span.stop - span.start)
        if (span, dtype) not in self._ranges:
            name = self._ranges[span, dtype] = self._new_name(label)
            self._buffers[name] = Buffer(dtype, (length,), memory=span.memory, offset=span.start)
        return self._ranges[span, dtype]

    def image(self, span: Span, image: Image, label: str) -> str:
        name = self._new_name(label)
        self._buffers[name] = Buffer(image.format.dtype, image.shape, memory=span.memory, offset=span.start)
        return name

    def blank_image(self, image: Image, label: str) -> str:
        """One that lay in no memory."""
        name = self._new_name(label)
        self._buffers[name] = Buffer.of(np.zeros(image.shape, numpy_dtype(image.format.dtype)))
        return name

    def apart(self, contents: bytes, dtype: str, label: str, *, is_shared: bool = True) -> str:
        """A buffer for bytes that lay in no memory, such as an inline uniform block's."""
        dtype, length = _fitted(dtype, len(contents))
        if not is_shared or (contents, dtype) not in self._apart:
            name = self._apart[contents, dtype] = self._new_name(label)
            self._buffers[name] = Buffer(dtype, (length,), np.frombuffer(contents, numpy_dtype(dtype)))
        return self._apart[contents, dtype]

    def _new_name(self, label: str) -> str:
        stem = name = f"_{label}" if label.startswith("memory") else label
        while name in self._buffers:
            self._counts[stem] += 1
            name = f"{stem}.{self._counts[stem]}"
        return name


def _fitted(dtype: str, size: int) -> tuple[str, int]:
    """The type and the length of so many bytes."""
    width = numpy_dtype(dtype).itemsize
    return ("uint8", size) if size % width else (dtype, size // width)
