"""The programs of one seed, without end."""

from collections.abc import Iterator

from spvdbg.hunt.programs.choosing import Chooser
from spvdbg.hunt.programs.graphs import GraphProgram, random_graph
from spvdbg.hunt.programs.kernels import KernelProgram, Statements, random_kernel

TrialProgram = KernelProgram | GraphProgram
_Round = tuple[Statements | None, ...]
"""What each kernel is made of, in turn. None stands for a graph."""
_FOR_ALL_PASSES: _Round = "operators", None, "compounds", None, "operators", None, "pairs", None
_FOR_ONE_PASS: _Round = "operators", "pairs", "compounds", "pairs", None
"""Most kernels then cost only a compilation, so the tables are gone through sooner."""


def programs(
    seed: int, has_kernels: bool = True, choice: str | None = None, is_for_one_pass: bool = False
) -> Iterator[TrialProgram]:
    """`choice` is an optional pass or a schedule that every graph is to have."""
    choose = Chooser(seed)
    while True:
        for statements_of in _FOR_ONE_PASS if is_for_one_pass else _FOR_ALL_PASSES:
            if statements_of is None:
                yield random_graph(choose, choice, is_for_one_pass)
            elif has_kernels:
                yield random_kernel(choose, statements_of, is_for_one_pass)
