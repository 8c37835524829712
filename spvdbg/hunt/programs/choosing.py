"""Seeded choices that favour what no program has had yet."""

import random
from collections import Counter
from collections.abc import Callable, Collection, Hashable, Sequence
from typing import Any, TypeVar

_Option = TypeVar("_Option")


class Chooser(random.Random):
    """It counts what it has chosen, and knows nothing of how programs fared. So a seed always gives the same ones."""

    def __init__(self, seed: int) -> None:
        super().__init__(seed)
        self._uses = Counter[Hashable]()
        self._waiting: dict[str, list[Any]] = {}

    def rarest(
        self, purpose: str, options: Sequence[_Option], key: Callable[[_Option], Hashable] = lambda each: each
    ) -> _Option:
        """One of those that have least often been chosen for that purpose."""
        uses = [self._uses[purpose, key(each)] for each in options]
        fewest = min(uses)
        chosen = self.choice([each for each, count in zip(options, uses, strict=True) if count == fewest])
        self._uses[purpose, key(chosen)] += 1
        return chosen

    def in_turn(self, purpose: str, options: Collection[_Option]) -> _Option:
        """As `rarest`, and quicker for thousands of options. They must be the same each time."""
        if not self._waiting.get(purpose):
            self._waiting[purpose] = self.sample(list(options), len(options))
        chosen: _Option = self._waiting[purpose].pop()
        return chosen

    def chance(self, probability: float) -> bool:
        return self.random() < probability
