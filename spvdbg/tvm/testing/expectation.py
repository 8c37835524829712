"""What a failed NumPy assertion wanted, and which launch's output it was looking at."""

import traceback
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from types import FrameType

import numpy as np

from spvdbg.case.arrays import Array, is_float
from spvdbg.case.buffers import Buffer, linked
from spvdbg.case.compare import Comparison, compare
from spvdbg.case.model import Case
from spvdbg.comparison.run import Call
from spvdbg.diagnose.examine.rounding import AssertedResult
from spvdbg.tvm.watching.launch_log import RecordedLaunch
from spvdbg.tvm.watching.replay import Replays


@dataclass(frozen=True, eq=False)
class Assertion:
    """Tests pass the result and its reference in either order, so neither is called the actual one."""

    sides: tuple[Array, Array]
    rtol: float
    atol: float

    @property
    def difference(self) -> Comparison:
        first, second = ({"result": each.astype(float)} for each in self.sides)
        return compare(first, second, self.rtol, self.atol)


@dataclass(frozen=True, eq=False)
class Expectation:
    launch: RecordedLaunch
    handle: int
    start: int
    """The first element of the buffer that the test compared."""
    values: Array
    rtol: float
    atol: float

    def within(self, case: Case, names: Mapping[int, str]) -> Case:
        """The case, expecting this. `names` are those of its buffers, by handle."""
        values, buffer = self.values, case.buffers[name := names[self.handle]]
        if buffer.memory is None and values.nbytes == buffer.nbytes:
            compared = Buffer.of(buffer.contents().reshape(-1).view(values.dtype).reshape(values.shape))
        else:  # The test looked at a part of the buffer.
            memory = buffer.memory or name
            name = f"{memory}[{self.start}:{self.start + values.size}]"
            compared = Buffer(values.dtype.name, values.shape, memory=memory, offset=self.start * values.itemsize)
        buffers = linked({**case.buffers, name: compared})
        return replace(case, buffers=buffers, expected={name: values}, rtol=self.rtol, atol=self.atol)


def frames_of(error: BaseException) -> list[FrameType]:
    return [frame for frame, _ in traceback.walk_tb(error.__traceback__)]


def failed_assertion(error: BaseException) -> Assertion | None:
    """Read from the traceback, so that nothing is patched and a passing test pays nothing."""
    for frame in frames_of(error):
        if str(frame.f_globals.get("__name__")).startswith("numpy.testing"):
            given, name = frame.f_locals, frame.f_code.co_name
            if name == "assert_allclose":
                return _assertion(given["actual"], given["desired"], given["rtol"], given["atol"])
            if name == "assert_array_equal":  # NumPy 1 calls them x and y
                return _assertion(given.get("actual", given.get("x")), given.get("desired", given.get("y")), 0, 0)
    return None


def expectation_of(assertion: Assertion, launches: Sequence[RecordedLaunch], replays: Replays) -> Expectation | None:
    """The last launch that wrote the very values of one side. The other side is then what it should have written."""
    for launch in reversed(launches):
        found = list(_expectations(assertion, launch, replays)) if launch.finished else []
        if found:
            return found[0] if len(found) == 1 else None
    return None


def result_in(assertion: Assertion, call: Call) -> AssertedResult | None:
    """The same among the results of a call."""
    for name, result in call.got.items():
        for got, wanted in (assertion.sides, assertion.sides[::-1]):
            if (start := _find(got, result)) is not None:
                return AssertedResult(call, name, start, wanted, assertion.rtol, assertion.atol)
    return None


def _assertion(first: object, second: object, rtol: float, atol: float) -> Assertion | None:
    try:
        left, right = np.broadcast_arrays(np.asarray(first), np.asarray(second))
        numeric = all(side.dtype.kind in "biuf" or is_float(side.dtype) for side in (left, right))
        return Assertion((left, right), float(rtol), float(atol)) if numeric and left.size else None
    except (ValueError, TypeError):  # The shapes differ, which no shader can cause.
        return None


def _expectations(assertion: Assertion, launch: RecordedLaunch, replays: Replays) -> Iterator[Expectation]:
    for handle, written in replays.written(launch).items():
        for got, wanted in (assertion.sides, assertion.sides[::-1]):
            if (start := _find(got, written)) is not None:
                if not is_float(written.dtype):  # A case compares integers exactly.
                    wanted = np.where(np.isclose(got, wanted, assertion.rtol, assertion.atol), got, wanted)
                with np.errstate(all="ignore"):
                    values = wanted.astype(written.dtype)
                yield Expectation(launch, handle, start, values, assertion.rtol, assertion.atol)


def _find(values: Array, buffer: Array) -> int | None:
    """Where these values lie in the buffer, if in exactly one place."""
    if values.size > buffer.size:
        return None
    with np.errstate(all="ignore"):
        narrowed = values.astype(buffer.dtype)
        if not np.all((narrowed.astype(values.dtype) == values) | (values != values)):
            return None
    contents, wanted = buffer.tobytes(), narrowed.tobytes()
    offset = contents.find(wanted)
    unique = offset >= 0 and offset == contents.rfind(wanted) and offset % buffer.itemsize == 0
    return offset // buffer.itemsize if unique else None
