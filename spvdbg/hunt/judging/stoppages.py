"""Sorts the programs that TVM fails to compile, so that those with one cause can be told from those with another."""

import re

from spvdbg.hunt.judging.kinds import CRASHES, LONGEST_GIST, STOPS
from spvdbg.hunt.judging.results import FaultKind, NoFault, Stoppage
from spvdbg.stages.nodes import BufferStore
from spvdbg.tvm.ir import passes
from spvdbg.tvm.ir.convert import IrConverter
from spvdbg.tvm.ir.history import SPLITS_OFF_KERNELS, by_name
from spvdbg.tvm.reproducing.stops import readable_message

LEFT_ON_THE_HOST = FaultKind(CRASHES, "the schedule", "left on the host")
_UNSUPPORTED = re.compile(
    r"(not|n't) support|only support|unsupported|not implemented|NotImplemented|cannot make extern calls"
    r"|Unresolved call|cannot cast from",
    re.IGNORECASE,
)
_BOILERPLATE = re.compile(r"An error occurred in the schedule primitive|Check failed: ")
_PARTICULARS = re.compile(r"T\.\w+|\b(u?int|b?float)\d\w*|\d+|\(.*? vs\. .*?\)|relax\.\w+|buffer \w+")
"""Numbers, types and names."""


def stoppage_in(step: str, error: BaseException) -> Stoppage | NoFault:
    message = readable_message(error)
    if _UNSUPPORTED.search(message) and "Duplicated" not in message:
        return NoFault("unsupported", _gist(message))
    return Stoppage(FaultKind(STOPS, step, _gist(message)), message)


def _gist(message: str) -> str:
    """The start of the reason, without what differs between programs."""
    reason = _BOILERPLATE.sub("", message.partition(": ")[2] or message)
    return " ".join(_PARTICULARS.sub("", reason).split())[:LONGEST_GIST]


def function_left_on_the_host() -> Stoppage | None:
    """In the last build. TVM's own check for that doesn't know Vulkan, and to run one corrupts the host's memory."""
    for event in passes.so_far():
        if event.name != SPLITS_OFF_KERNELS or event.start is None:
            continue
        hosts = by_name(event.functions)
        for name, function in by_name(event.start.functions).items():
            is_for_device = function.attrs["target"].kind.name == "vulkan"
            stores = IrConverter()(hosts[name]).all_of(BufferStore) if is_for_device else ()
            if any(each.buffer.scope == "global" for each in stores):
                why = f"{name} has a store outside any thread, so the host would use the device's memory."
                return Stoppage(LEFT_ON_THE_HOST, f"TVM says nothing, and the program crashes. {why}")
    return None
