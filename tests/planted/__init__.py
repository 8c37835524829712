"""Kernels with one planted fault each, and the same kernels without it."""

from tests.planted import extensions, invalid, launches, specified, undefined, well_defined
from tests.planted.fault import FAULTS, NEWER_FAULTS

__all__ = ["FAULTS", "NEWER_FAULTS", "extensions", "invalid", "launches", "specified", "undefined", "well_defined"]
