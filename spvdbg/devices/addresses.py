"""Device addresses, which differ from run to run. Outcomes show the case's own bytes in their place."""

from collections.abc import Callable, Iterable

import numpy as np

from spvdbg.case.arrays import Array
from spvdbg.case.buffers import Address


class Addresses:
    def __init__(self, of_buffer: Callable[[str], int]) -> None:
        self._of_buffer = of_buffer
        self._shown: dict[int, int] = {}
        """For each real address: what the case had in its place."""
        self._placed: dict[str, dict[int, tuple[int, int]]] = {}
        """For each memory and offset where one was put: the real address, and what the case had there."""

    def __bool__(self) -> bool:
        return bool(self._shown)

    def filled_in(self, data: Array, addresses: Iterable[Address], memory: str = "", start: int = 0) -> Array:
        """A copy of bytes that are on their way to the device."""
        data = data.copy()
        for at, buffer, offset in addresses:
            word, real = data[at : at + 8].view("<u8"), self._of_buffer(buffer) + offset
            shown = int(word[0])
            self._shown.setdefault(real, shown)
            self._placed.setdefault(memory, {})[start + at] = real, shown
            word[0] = real
        return data

    def hidden(self, data: Array, memory: str, start: int) -> Array:
        """A copy of bytes that came from the device. Steps may have moved addresses, so they are found by value."""
        result = data.copy()
        words = result[-start % 8 :]
        words = words[: words.size // 8 * 8].view("<u8")
        found = np.flatnonzero(np.isin(words, np.fromiter(self._shown, np.uint64)))
        words[found] = np.array([self._shown[each] for each in words[found].tolist()], np.uint64)
        for at, (real, shown) in self._placed.get(memory, {}).items():
            if start <= at <= start + data.size - 8 and int(data[at - start :][:8].view("<u8")[0]) == real:
                result[at - start :][:8].view("<u8")[0] = shown
        return result
