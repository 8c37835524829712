"""The sizes past which input is refused. docs/verdicts.md states them for users."""

from typing import NamedTuple

from spvdbg.errors import SpvdbgError


class Limit(NamedTuple):
    most: int
    unit: str
    fix: str

    def check(self, amount: int, subject: object) -> None:
        if amount > self.most:
            raise SpvdbgError(f"{subject} has {amount:,} {self.unit}, and the limit is {self.most:,}. {self.fix}")


SHADER_BYTES = Limit(16 << 20, "bytes", "Split the kernel, or unroll it less.")
ID_BOUND = Limit(4_194_303, "ids", "That is SPIR-V's own limit: run spirv-opt --compact-ids on it.")
NESTING = Limit(64, "levels of nesting", "Flatten its types or control flow.")
MANIFEST_BYTES = Limit(256 << 20, "bytes", "Put array data in inputs.npz or in blobs.")
STAGES_BYTES = Limit(1 << 30, "bytes", "Remove the file: the case runs without it.")
BUFFERS = Limit(1_000_000, "buffers", "Keep only the launches around the fault.")
BUFFER_BYTES = Limit(
    8 << 30,
    "bytes of buffers",
    "Keep only the launches around the fault, use smaller shapes, or put contents in blobs.",
)
IMAGE_BYTES = Limit(2**31 - 1, "bytes of texels", "Use a smaller image.")
DIMENSIONS = Limit(32, "dimensions", "Merge some of its axes.")
LAUNCHES = Limit(250_000, "launches", "Keep only the launches around the fault.")
STEPS = Limit(1_000_000, "steps", "Keep only the steps around the fault.")
DESCRIPTOR_INDEX = Limit(1 << 20, "as an index", "Number sets, bindings and elements from 0.")
WORKGROUPS = Limit(2**31 - 1, "workgroups", "Check its `groups`, which counts workgroups and not invocations.")
PUSH_CONSTANT_BYTES = Limit(4096, "bytes of push constants", "Pass them in a uniform buffer.")
ARCHIVE_FILES = Limit(250_000, "files", "Zip the case's folder alone.")
ARCHIVE_BYTES = Limit(64 << 30, "bytes when unpacked", "Zip the case's folder alone.")
AMBER_BYTES = Limit(16 << 20, "bytes of buffers", "Shrink it with `spvdbg reduce`: Amber misreads larger offsets.")
FILE_NAME = Limit(255, "bytes", "Rename the file.")

DEFAULT_TIME_LIMIT = 3600.0
"""Seconds for a diagnosis, after which it answers with what is known."""
