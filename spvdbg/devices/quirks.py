"""Ways in which real drivers settle what the specification leaves open. The reference executor can imitate each."""

import re
from collections.abc import Iterable

from spvdbg.errors import SpvdbgError, did_you_mean

QUIRKS = {
    "alias-blocks": "shared variables whose type is a Block overlap",
    "subgroup-N": "subgroups have N invocations (a power of two up to 128)",
    "row-subgroups": "each row of a workgroup starts a new subgroup",
    "other-fragments": "other invocations hold a cooperative matrix's elements",
    "reverse-order": "invocations and workgroups run last to first",
    "flush-denormals": "denormal operands and results become zero",
    "round-to-zero": "float results are rounded toward zero",
    "fuse": "a multiply and its add are rounded once",
    "split-fma": "Fma rounds its product before it adds",
    "naive-tanh": "Tanh is a quotient of exponentials, so NaN when large",
    "unsigned-srem": "OpSRem takes its operands as unsigned",
    "nan-pow": "Pow of a negative base is NaN",
    "zero-memory": "unwritten shared and local memory reads as zero",
}
SUBGROUP_SIZES = (1, 2, 4, 8, 16, 32, 64, 128)


def check_quirks(names: Iterable[str]) -> frozenset[str]:
    quirks = frozenset(name.strip() for name in names)
    sizes = {name for name in quirks if name.startswith("subgroup-")}
    if len(sizes) > 1 or not sizes <= {f"subgroup-{size}" for size in SUBGROUP_SIZES}:
        raise SpvdbgError(
            f"{', '.join(sorted(sizes))}: give one subgroup size, a power of two up to 128, as in subgroup-32."
        )
    for name in sorted(quirks - sizes - QUIRKS.keys()):
        raise SpvdbgError(f"There is no quirk {name!r}. {did_you_mean(name, QUIRKS)}")
    return quirks


def other_subgroups() -> list[str]:
    """The quirks for ways of forming subgroups that Vulkan leaves open. The first keeps their size."""
    return ["row-subgroups", *(f"subgroup-{size}" for size in SUBGROUP_SIZES[2:])]


def subgroup_size_of(quirks: Iterable[str]) -> int | None:
    return next((int(match[1]) for name in quirks if (match := re.fullmatch(r"subgroup-(\d+)", name))), None)
