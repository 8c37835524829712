"""A project may accept a known finding. It is still listed, and a new one still fails."""

import numpy as np
import pytest

import spvdbg
from spvdbg.diagnose.accepted import Acceptance, project_acceptances
from tests.planted.fault import kernel
from tests.recordings import recording_of
from tests.support import spvdbg as command
from tests.test_survey import chain

X = np.linspace(-1, 1, 64, dtype=np.float32)
POWER, RACE = "y[i] = pow(x[i], x[63] * 2);", "y[i / 2] = float(i);"
KNOWN = Acceptance("undefined-result", "pow*", "our drivers give the square")
ENTRY = 'kind = "undefined-result"\nkernel = "pow*"\nreason = "our drivers give the square"\n'


def recorded(reference, kernels, **fields):
    case = chain(X, *map(kernel, kernels.values()))
    for index, name in enumerate(kernels):
        case = case.with_launch(index, origin=(("name", name),))
    return recording_of(case, reference, **fields)


def test_it_is_listed_and_does_not_fail(reference, tmp_path):
    spvdbg.save_case(recorded(reference, {"power": POWER}), tmp_path / "recording")
    assert command("bisect", "recording", "--device", "reference", cwd=tmp_path).returncode == 1
    (tmp_path / "pyproject.toml").write_text(f"[[tool.spvdbg.accept]]\n{ENTRY}")
    done = command("bisect", "recording", "--device", "reference", cwd=tmp_path)
    assert done.returncode == 0 and "accepted)" in done.stdout
    assert "Our drivers give the square." in " ".join(done.stdout.split())


@pytest.mark.parametrize(
    ("kernels", "launch"),
    [
        ({"power": POWER, "power_2": RACE}, 1),
        ({"power": POWER, "root": "y[i] = pow(-1 - float(i), 0.5);"}, 1),
        ({"power": "y[i / 2] = pow(x[i], x[63] * 2);"}, 0),
    ],
)
def test_another_kind_or_kernel_still_fails(kernels, launch, reference):
    found = spvdbg.bisect(recorded(reference, kernels), reference, accepted=[KNOWN])
    assert (found.verdict, found.launch, found.fails) == ("undefined-behaviour", launch, True)


def test_it_clears_no_launch_that_was_not_checked(reference):
    case = recorded(reference, {"power": POWER}, gaps={"a draw": (1,)})
    found = spvdbg.bisect(case, reference, accepted=[KNOWN])
    assert (found.verdict, found.fails) == ("unknown", True)


def test_the_nearest_settings_are_used(tmp_path):
    (inner := tmp_path / "tests").mkdir()
    (tmp_path / "spvdbg.toml").write_text(f"[[accept]]\n{ENTRY}", "utf-8-sig", newline="\r\n")
    (inner / "pyproject.toml").write_text("[tool.other]\nsetting = 1\n")
    assert project_acceptances(inner) == (KNOWN,)
    (inner / "pyproject.toml").write_text("[tool.spvdbg]\n")
    assert project_acceptances(inner) == ()


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [("our drivers give the square", " ", "reason"), ("result", "resul", "unwritten-read"), ('"pow*"', "pow", "TOML")],
)
def test_a_bad_entry_is_refused(old, new, said, tmp_path):
    (tmp_path / "spvdbg.toml").write_text(f"[[accept]]\n{ENTRY.replace(old, new)}")
    with pytest.raises(spvdbg.SpvdbgError, match=f"spvdbg.toml.*{said}"):
        project_acceptances(tmp_path)
