"""When to stop, and answer with what is known."""

import math
import time


class OutOfTime(Exception):
    pass


class Deadline:
    def __init__(self, seconds: float = math.inf) -> None:
        self.seconds, self._end = seconds, time.monotonic() + seconds

    @property
    def left(self) -> float:
        return self._end - time.monotonic()

    def within(self, seconds: float) -> "Deadline":
        """For one part of the work."""
        return Deadline(min(seconds, self.left))

    def check(self) -> None:
        if self.left < 0:
            raise OutOfTime
