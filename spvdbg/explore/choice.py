"""Choosing launches, by their numbers in the whole program and by the names of their kernels."""

from collections.abc import Sequence

from spvdbg.case.model import Case
from spvdbg.case.names import KernelNames, label_of, shortened
from spvdbg.case.steps import Launch
from spvdbg.errors import SpvdbgError, did_you_mean

Numbers = int | range | None
"""One launch's number, a range of them, or all."""

_MOST_LISTED = 12
_LIST_THEM = "`spvdbg launches` lists them."


def numbers_of(case: Case) -> Sequence[int]:
    return [case.number_of(index) for index in range(len(case.launches))]


def kernel_names(case: Case) -> list[str]:
    """One for each launch."""
    names = KernelNames()
    return [names.of(each, case.number_of(index)) for index, each in enumerate(case.launches)]


def chosen(case: Case, launches: Numbers = None, kernel: str | None = None) -> list[int]:
    """The indices of some launches, of which there must be one at least.

    A kernel whose whole name is given is the only one. Otherwise any part of a name or of a label will do.
    """
    numbers, wanted = numbers_of(case), range(launches, launches + 1) if isinstance(launches, int) else launches
    indices = [index for index, number in enumerate(numbers) if wanted is None or number in wanted]
    if not indices:
        raise SpvdbgError(_why_absent(case, wanted))
    if kernel is None:
        return indices
    names = kernel_names(case)
    if kernel in names:
        found = [index for index in indices if names[index] == kernel]
    else:
        found = [index for index in indices if kernel in names[index] or kernel in label_of(case.launches[index])]
    if not found:
        among = "No launch" if wanted is None else "None of those launches"
        present = dict.fromkeys(shortened(names[index]) for index in indices)
        raise SpvdbgError(f"{among} has {kernel!r} in its kernel's name or its label. {did_you_mean(kernel, present)}")
    return found


def of_one_shader(case: Case, launches: Numbers, kernel: str | None, file_stem: str = "") -> list[int]:
    """The same, where they must share a shader. By default it is the one that an edited file is named after."""
    names = kernel_names(case)
    if launches is None and kernel is None and file_stem in names:
        kernel = file_stem
    indices = chosen(case, launches, kernel)
    first: dict[tuple[object, str], int] = {}
    for index in indices:
        first.setdefault(_kernel(case.launches[index]), index)
    if len(first) > 1:
        numbers = numbers_of(case)
        listed = [f"{shortened(names[index])} (launch {numbers[index]})" for index in first.values()]
        more = f" and {len(listed) - _MOST_LISTED:,} more" if listed[_MOST_LISTED:] else ""
        raise SpvdbgError(
            f"There are {len(listed):,} shaders to choose from: {', '.join(listed[:_MOST_LISTED])}{more}. "
            "Choose one with --kernel NAME or --launch N."
        )
    return indices


def sharing_its_shader(case: Case, index: int) -> list[int]:
    kernel = _kernel(case.launches[index])
    return [at for at, each in enumerate(case.launches) if _kernel(each) == kernel]


def _kernel(launch: Launch) -> tuple[object, str]:
    return launch.shader, launch.entry


def _why_absent(case: Case, wanted: range | None) -> str:
    numbers = numbers_of(case)
    if wanted is None or not numbers:
        return "The case has no launches. Record a program that runs a compute shader."
    for what, left_out in case.recording.gaps.items() if case.recording else ():
        if lost := [each for each in left_out if each in wanted]:
            return f"Launch {lost[0]} is not in the recording: spvdbg can't record {what}. Choose another."
    which = f"launch {wanted.start}" if wanted.stop == wanted.start + 1 else "launch in that range"
    present = f"Its numbers go from {min(numbers)} to {max(numbers)}" if numbers[1:] else f"It has only {numbers[0]}"
    return f"The case has no {which}. {present}, and {_LIST_THEM}"
