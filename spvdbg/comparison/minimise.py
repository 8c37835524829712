"""Delta debugging with three outcomes."""

from collections.abc import Callable, Sequence
from typing import Literal, TypeVar

Answer = Literal["passes", "fails", "can't tell"]
T = TypeVar("T")


def minimise(items: Sequence[T], judge: Callable[[Sequence[T]], Answer]) -> list[T]:
    """A subset that passes, and from which no one item can be left out. All items must pass, and none must fail.

    The piece that it tries to leave out doubles after a success and halves after a failure. So it takes about a try
    for each item when most are needed, and a few for each needed one when few are.
    """
    answers: dict[tuple[int, ...], Answer] = {(): "fails"}

    def passes(chosen: tuple[int, ...]) -> bool:
        if chosen not in answers:
            answers[chosen] = judge([items[index] for index in chosen])
        return answers[chosen] == "passes"

    kept, piece = tuple(range(len(items))), max(1, len(items) // 2)
    while True:
        before, start = kept, 0
        while start < len(kept):
            if passes(without := kept[:start] + kept[start + piece :]):
                kept, piece = without, min(2 * piece, max(1, (len(without) - start) // 2))
            elif piece > 1:
                piece //= 2
            else:
                start += 1
        if kept == before:
            return [items[index] for index in kept]
        piece = 1
