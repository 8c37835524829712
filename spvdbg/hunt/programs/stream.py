"""The programs of one seed, without end."""

from collections.abc import Iterator

from spvdbg.hunt.programs.choosing import Chooser
from spvdbg.hunt.programs.graphs import GraphProgram, random_graph
from spvdbg.hunt.programs.kernels import KernelProgram, random_kernel

TrialProgram = KernelProgram | GraphProgram


def programs(seed: int, has_kernels: bool = True, choice: str | None = None) -> Iterator[TrialProgram]:
    """Kernels and graphs by turns. `choice` is an optional pass or a schedule that every graph is to have."""
    choose = Chooser(seed)
    while True:
        if has_kernels:
            yield random_kernel(choose)
        yield random_graph(choose, choice)
