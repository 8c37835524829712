"""Give a test the same random numbers each time that it is run again."""

import random
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np


class Randomness:
    """The state of the global generators, and of any among `objects`, at its creation."""

    def __init__(self, objects: Iterable[object] = ()) -> None:
        found = (_restorer(candidate) for candidate in (random, np.random, *objects))
        self._restorers = [restore for restore in found if restore]
        if torch := sys.modules.get("torch"):
            self._restorers.append(partial(torch.set_rng_state, torch.get_rng_state()))
        self._seeds: list[int] = []

    def restore(self) -> None:
        for restore in self._restorers:
            restore()

    @contextmanager
    def repeated_seeds(self) -> Iterator[None]:
        """Let the nth unseeded `default_rng()` get the seed that the nth got the first time."""
        source: Any = np.random.bit_generator
        fresh, earlier = source.randbits, iter(list(self._seeds))

        def seed(bits: int) -> int:
            value = next(earlier, None)
            if value is None:
                self._seeds.append(value := fresh(bits))
            return value

        source.randbits = seed
        try:
            yield
        finally:
            source.randbits = fresh


def _restorer(generator: Any) -> Callable[[], object] | None:
    # By type(), because isinstance() would wake up lazy proxies among a test's globals.
    kind = type(generator)
    if generator is random or kind is random.Random:
        return partial(generator.setstate, generator.getstate())
    if generator is np.random or kind is np.random.RandomState:
        return partial(generator.set_state, generator.get_state())
    if kind is np.random.Generator:
        return partial(setattr, generator.bit_generator, "state", generator.bit_generator.state)
    return None
