"""Watches one workgroup's values as a shader runs, to say where a result goes wrong or comes from."""

from spvdbg.diagnose.trace.difference import first_difference
from spvdbg.diagnose.trace.element import Element
from spvdbg.diagnose.trace.nan import first_nan
from spvdbg.diagnose.trace.origin import origin_of
from spvdbg.diagnose.trace.parting import first_parting, trace_parting
from spvdbg.diagnose.trace.result import Trace

__all__ = ["Element", "Trace", "first_difference", "first_nan", "first_parting", "origin_of", "trace_parting"]
