"""Names the bytes that a process's steps reach. Ranges that overlap share a memory. The rest is left out."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable, Iterator

import numpy as np

from spvdbg.case.arrays import numpy_dtype
from spvdbg.case.buffers import Buffer, Span
from spvdbg.devices.changes import joined
from spvdbg.record.journal import Use

_BLOCK = 256  # the layer's, and the largest alignment that a device may ask for


class Memories:
    def __init__(self, uses: Iterable[Use], buffers: dict[str, Buffer]) -> None:
        """It adds to `buffers`. Every memory starts as zeros, as the layer's shadow does."""
        self._buffers, self._ranges, self._counts = buffers, dict[tuple[Span, str], str](), Counter[str]()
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
        size, width = span.stop - span.start, numpy_dtype(dtype).itemsize
        dtype, width = ("uint8", 1) if size % width else (dtype, width)
        if (span, dtype) not in self._ranges:
            name = label
            while name in self._buffers or name.startswith("memory"):
                self._counts[label] += 1
                name = f"{'_' if label.startswith('memory') else ''}{label}.{self._counts[label]}"
            self._ranges[span, dtype] = name
            self._buffers[name] = Buffer(dtype, (size // width,), memory=span.memory, offset=span.start)
        return self._ranges[span, dtype]
