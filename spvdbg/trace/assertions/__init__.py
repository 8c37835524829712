"""Bounds and NaN checks that run inside the shader, on any device."""

from spvdbg.trace.assertions.checks import with_assertions
from spvdbg.trace.assertions.log import HEADER_WORDS, LOG_WORDS, Assertions, Checked, FailedAssertion, new_log, read_log
from spvdbg.trace.assertions.run import run_with_assertions

__all__ = [
    "HEADER_WORDS",
    "LOG_WORDS",
    "Assertions",
    "Checked",
    "FailedAssertion",
    "new_log",
    "read_log",
    "run_with_assertions",
    "with_assertions",
]
