"""Makes a program simpler for as long as it goes wrong in the same way."""

from collections.abc import Callable, Iterator

from spvdbg.hunt.programs.stream import TrialProgram


def shrunk(program: TrialProgram, is_alike: Callable[[TrialProgram], bool], most_tries: int) -> TrialProgram:
    """Tries are counted and not timed, so the result is the same on any machine."""
    tried = {program.source}

    def is_better(candidate: TrialProgram) -> bool:
        if candidate.source in tried or len(tried) > most_tries:
            return False
        tried.add(candidate.source)
        return is_alike(candidate)

    def improved(best: TrialProgram) -> TrialProgram | None:
        candidates: Iterator[TrialProgram] = best.simpler()
        return next(filter(is_better, candidates), None)

    while simpler := improved(program):
        program = simpler
    return program
