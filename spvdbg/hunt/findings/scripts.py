"""The scripts in a finding's folder that are made of the hunt's own program."""

import textwrap
from collections.abc import Sequence
from pathlib import Path

from spvdbg.hunt.judging.results import Fault
from spvdbg.hunt.programs.kernels import KernelProgram
from spvdbg.hunt.programs.script import list_text, with_imports
from spvdbg.hunt.programs.stream import TrialProgram
from spvdbg.hunt.programs.terms import operators_in
from spvdbg.tvm.reproducing.draft import target_line
from spvdbg.tvm.reproducing.own_passes import SAFE_EXIT, loading

_WIDTH = 110
_BESIDE_NUMPY = """
target = tvm.target.Target({{"kind": "vulkan", "from_device": 0}})
for got, right in zip(run(build(target), arguments, tvm.vulkan()), by_numpy):
    np.testing.assert_equal(got.dtype.name, right.dtype.name)
    if "float" in right.dtype.name:
        loose = 1e-4 if right.itemsize > 2 else 1e-2
        np.testing.assert_allclose(got.astype(float), right.astype(float), rtol=loose, atol={atol})
    else:
        np.testing.assert_array_equal(got, right)
"""


def _script(title: str, program: TrialProgram, files: Sequence[Path], *ending: str) -> str:
    comment = textwrap.indent(textwrap.fill(title, _WIDTH), "# ")
    parts = [program.source, *([loading(files)] if files else []), *(each.strip() for each in ending)]
    return f"{comment}\n" + with_imports("\n\n".join(parts)) + "\n"


def program_script(program: TrialProgram, files: Sequence[Path]) -> str:
    """A second opinion, which owes nothing to the reference executor."""
    title = "Runs the program on Vulkan, and compares it with NumPy. The tolerance is a guess: spvdbg doesn't use it."
    values = list_text("arguments", program.arguments), list_text("by_numpy", program.expected)
    only_converts = isinstance(program, KernelProgram) and {*operators_in(program.statements)} == {"cast"}
    check = _BESIDE_NUMPY.format(atol=0 if only_converts else "loose")
    return _script(title, program, files, *values, check, SAFE_EXIT)


def compiling_script(program: TrialProgram, files: Sequence[Path], title: str, target: object) -> str:
    return _script(title, program, files, f"{target_line(target)}\nbuild(target)")


def checking_script(program: TrialProgram, files: Sequence[Path], summary: str, fault: Fault, only_pass: bool) -> str:
    title = f"{summary} No script was found that shows this with TVM and NumPy alone, so this one needs spvdbg."
    check = (
        "from spvdbg.hunt.check import assert_no_fault\n\n"
        f"assert_no_fault(build, run, arguments, {fault.kind.culprit!r}, {fault.route!r}, only_pass={only_pass})"
    )
    return _script(title, program, files, list_text("arguments", program.arguments), check, SAFE_EXIT)
