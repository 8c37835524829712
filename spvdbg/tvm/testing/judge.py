"""Offers the test to a diagnosis as a judge. See `spvdbg.comparison.rerun`."""

import gc
import sys
from collections.abc import Iterable

from spvdbg.comparison.rerun import Rerun, Swaps
from spvdbg.comparison.survey import Survey
from spvdbg.tvm.ir import passes
from spvdbg.tvm.shaders import binary
from spvdbg.tvm.shaders.substitutes import Substitute
from spvdbg.tvm.testing.expectation import frames_of
from spvdbg.tvm.testing.repeatable import Attempt, RepeatableTest
from spvdbg.tvm.watching.recorder import Copying


class RerunnableTest:
    def __init__(self, test: RepeatableTest, first: Attempt) -> None:
        self._test = test
        self.is_remote = first.error is not None and _holds_remote_session(first.error)
        if self.is_remote:
            first.release_variables()

    def control(self) -> Rerun:
        self._hang_up()
        return self._judged(self._test.control())

    def with_shaders(self, swaps: Swaps) -> Rerun:
        return self._judged(self._test.rerun(substitutes(swaps)))

    def scrub(self, swaps: Swaps) -> None:
        self._judged(self._test.scrub(substitutes(swaps)))

    def without_pass(self, name: str) -> Rerun:
        with passes.without(name):
            return self._judged(self._test.rerun(rebuild=True))._replace(used_all=True)

    def unrecorded(self, waits_for_scalars: bool = False) -> Rerun:
        return self._judged(self._test.rerun(copying=Copying.SCALARS if waits_for_scalars else Copying.NONE))

    def surveyed(self, swaps: Swaps) -> Survey:
        attempt = self._test.rerun(substitutes(swaps), Copying.ALL)
        assert attempt.handover
        attempt.handover.finish(attempt.log)
        return attempt.handover.survey

    def _judged(self, attempt: Attempt) -> Rerun:
        self._hang_up()
        if attempt.interrupt:
            raise attempt.interrupt
        return Rerun(self._test.answer(attempt), attempt.complaint, attempt.substitutes.all_used)

    def _hang_up(self) -> None:
        """An RPC server takes one session at a time."""
        if self.is_remote:
            gc.collect()


def substitutes(swaps: Swaps) -> list[Substitute]:
    pairs: Iterable[tuple[bytes, bytes]] = ((old.binary, new.binary) for old, new in swaps.items())
    return [Substitute(binary.entry_name(old) or "", new, binary.digest(old)) for old, new in pairs]


def _holds_remote_session(error: BaseException) -> bool:
    """Whether a function on the way to the failure had a session with an RPC server in a variable."""
    if (rpc := sys.modules.get("tvm.rpc")) is None:
        return False
    kinds = {type(value) for frame in frames_of(error) for value in frame.f_locals.values()}
    return any(issubclass(kind, rpc.RPCSession) and kind is not rpc.LocalSession for kind in kinds)
