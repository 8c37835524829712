"""The programs of one seed, without end."""

from collections.abc import Iterator

from spvdbg.hunt.programs.choosing import Chooser
from spvdbg.hunt.programs.graphs import GraphProgram, random_graph
from spvdbg.hunt.programs.kernels import KernelProgram, random_kernel

TrialProgram = KernelProgram | GraphProgram


def programs(
    seed: int, has_kernels: bool = True, choice: str | None = None, is_for_one_pass: bool = False
) -> Iterator[TrialProgram]:
    """Kernels and graphs by turns. `choice` is an optional pass or a schedule that every graph is to have."""
    choose = Chooser(seed)
    while True:
        if has_kernels:
            yield random_kernel(choose)
        if has_kernels and is_for_one_pass:  # Most then cost only a compilation, so the tables are gone through sooner.
            yield from (random_kernel(choose, "operators") for _ in range(2))
            yield random_kernel(choose, "pairs")
        yield random_graph(choose, choice)
