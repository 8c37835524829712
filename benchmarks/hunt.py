"""`python -m benchmarks.hunt speed | faults [NAME...] | confirm DIR | audit [PROGRAMS [SEED]]`: measures `spvdbg hunt`.

`speed` has a hunt's programs judged in this process, and times each part. The peer is TVM compiling and running them.
`faults` hunts for each of the faulty passes in tests/tvm_support/, and says how many programs that took.
`confirm` runs the scripts of each finding in a hunt's folder. `audit` compares with NumPy the programs that a hunt
takes to be right. Those two need a TVM with Vulkan.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import contextmanager
from functools import wraps
from itertools import islice
from pathlib import Path
from unittest import mock

import numpy as np
import psutil

from benchmarks.measure import cost_of, spvdbg

_SEED, _WARM_UP, _PROGRAMS = 1, 4, 80
_FAULTY_PASSES = Path(__file__).parents[1] / "tests" / "tvm_support" / "faulty_passes.py"


class _Clock:
    """CPU seconds of this process and its children, by the innermost part that they were spent in."""

    def __init__(self):
        self.seconds, self._parts, self._children = Counter(), ["the rest"], psutil.Process().children(recursive=True)
        self._last = self._now()

    def _now(self):
        own = os.times()
        workers = sum(sum(each.cpu_times()[:4]) for each in self._children)
        return time.process_time() + own.children_user + own.children_system + workers

    def tick(self):
        now = self._now()
        self.seconds[self._parts[-1]] += now - self._last
        self._last = now

    @contextmanager
    def part(self, name):
        self.tick()
        self._parts.append(name)
        try:
            yield
        finally:
            self.tick()
            self._parts.pop()

    def timed(self, name, function):
        return wraps(function)(self.part(name)(function))


class _InProcess:
    """In place of a worker."""

    def __init__(self):
        self.calls = 0

    def judge(self, program):
        from spvdbg.hunt.judging import serving

        self.calls += 1
        return serving.judge(program, "device", False)


def speed():
    from spvdbg.comparison.survey import Survey
    from spvdbg.diagnose.inquiry import Inquiry
    from spvdbg.hunt.findings.investigating import tried
    from spvdbg.hunt.judging import serving
    from spvdbg.hunt.programs.stream import programs

    set_up = serving.prepare([], None, Path(tempfile.mkdtemp(), "step-0"))
    for program in islice(programs(_SEED + 1), _WARM_UP):
        tried(_InProcess(), program)
    clock, worker, load = _Clock(), _InProcess(), serving.loaded

    def loaded(*arguments):
        found = clock.timed("TVM parses", load)(*arguments)
        return found._replace(build=clock.timed("TVM compiles", found.build), run=clock.timed("TVM runs", found.run))

    with clock.part("making programs"):
        made = list(islice(programs(_SEED), _PROGRAMS))
    with (
        mock.patch.object(serving, "loaded", loaded),
        mock.patch.object(Survey, "add", clock.timed("the Survey", Survey.add)),
        mock.patch.object(Inquiry, "examine_flagged", clock.timed("finding the stage", Inquiry.examine_flagged)),
    ):
        for program in made:
            tried(worker, program)
    clock.tick()
    total = clock.seconds.total()
    peer = sum(seconds for name, seconds in clock.seconds.items() if name.startswith("TVM"))
    print(
        f"TVM {set_up.version}, on {set_up.device or 'no device'}: {_PROGRAMS} programs, judged in {worker.calls} parts"
    )
    print("| Part | CPU ms for a program | Share |\n|---|---|---|")
    for name, seconds in clock.seconds.most_common():
        print(f"| {name} | {1000 * seconds / _PROGRAMS:.0f} | {seconds / total:.0%} |")
    print(f"{2 * _PROGRAMS / total:.1f} programs a second on two cores, at {total / peer:.1f}× TVM's own time")


def faults(*names):
    from tests.tvm_support.faulty_passes import FAULTS

    print("| Fault | Programs | CPU seconds | repro.py needs |\n|---|---|---|---|")
    for name in names or (each for each in FAULTS if each != "crash_then_hang"):
        os.environ["FAULT"] = name
        with tempfile.TemporaryDirectory() as out:
            options = "--import", _FAULTY_PASSES, "--pass", "Faulty", "--seed", _SEED, "--programs", 600, "--workers", 1
            hunt = json.loads(cost_of(spvdbg("hunt", *options, "--out", out, "--json"), None).output)
        needs = ["TVM and NumPy" if each["is_standalone"] else "spvdbg" for each in hunt["findings"]]
        print(
            f"| {name} | {hunt['programs']} | {hunt['cpu_seconds']:.0f} | {needs[0] if needs else 'missed'} |",
            flush=True,
        )


def confirm(folder):
    def ending(script):
        done = subprocess.run([sys.executable, script], capture_output=True, text=True)
        return "fails its assertion" if "AssertionError" in done.stderr else "stops" if done.returncode else "passes"

    print("| Finding | Verdict | repro.py | Against NumPy |\n|---|---|---|---|")
    for each in sorted(Path(folder, "findings").iterdir()):
        verdict = json.loads((each / "diagnosis.json").read_bytes())["verdict"]
        print(f"| {each.name} | {verdict} | {ending(each / 'repro.py')} | {ending(each / 'program.py')} |", flush=True)


def audit(count=1000, seed=_SEED):
    """A difference is a false pass, a rule of LegalizeOps that NumPy's row contradicts, or a sensitive input."""
    from spvdbg.hunt.findings.scripts import program_script
    from spvdbg.hunt.judging import serving
    from spvdbg.hunt.judging.results import NoFault
    from spvdbg.hunt.programs.stream import programs

    folder, results, load, right, unlike = Path(tempfile.mkdtemp()), [], serving.loaded, 0, 0
    serving.prepare([], None, folder / "step-0")

    def loaded(*arguments):
        found = load(*arguments)
        return found._replace(run=lambda *given: results.append(found.run(*given)))

    with mock.patch.object(serving, "loaded", loaded):
        for number, program in enumerate(islice(programs(int(seed)), int(count))):
            # A launch that writes out of bounds must not run in this process, so the stages go first.
            if any(serving.judge(program, route, False) != NoFault("right") for route in ("stages", "device")):
                continue
            right += 1
            if not all(map(_is_close, results.pop(), program.expected)):
                unlike += 1
                (script := folder / f"program_{number}.py").write_text(program_script(program, []))
                print(script, *sorted(program.traits), flush=True)
    print(f"Of {right} programs that were judged right, {unlike} give other values than NumPy.")


def _is_close(got, right):
    if got.shape != right.shape or "float" not in right.dtype.name:
        return np.array_equal(got, right)
    loose = 1e-3 if right.itemsize > 2 else 3e-2
    return np.allclose(got.astype(float), right.astype(float), loose, loose)


if __name__ == "__main__":
    chosen, *rest = sys.argv[1:] or ["speed"]
    {"speed": speed, "faults": faults, "confirm": confirm, "audit": audit}[chosen](*rest)
    sys.stdout.flush()
    os._exit(0)  # TVM can crash while Python shuts down.
