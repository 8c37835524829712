"""Runs other people's compute tests on the reference executor: `python -m benchmarks.amber_suite FOLDER...`.

The folders hold AmberScript and VkScript files, such as Amber's own and the Vulkan CTS's. Each test that isn't simply
right gets a line.
"""

import re
import sys
from collections import Counter
from pathlib import Path

import spvdbg
from benchmarks.amber_scripts import Unreadable, read_script


def is_compute_test(path):
    text = path.read_text() if path.suffix in (".amber", ".vkscript") and "expect_fail" not in path.name else ""
    stages = set(
        re.findall(r"^(?:PIPELINE +|\[)(compute|graphics|raytracing|vertex shader|fragment shader)", text, re.M)
    )
    return stages == {"compute"}


def grade(path, device):
    try:
        script = read_script(path)
    except Unreadable as error:
        return "can't be made a case", str(error)
    outcome = device.run(script.case)
    if outcome.status != "ok":
        return outcome.status, outcome.message
    alarms = [each.message for each in (*spvdbg.lint(script.case), *outcome.faults)]
    if not all(check(outcome.buffers) for check in script.checks):
        return "wrong", " ".join(alarms[:1])
    return ("right, with a finding", alarms[0]) if alarms else ("right", "")


def main(*folders):
    grades = Counter()
    with spvdbg.open_device("reference", timeout=20) as device:
        for path in filter(is_compute_test, (each for folder in folders for each in sorted(Path(folder).rglob("*")))):
            kind, why = grade(path, device)
            grades[kind] += 1
            if kind != "right":
                print(f"{path.parent.name}/{path.name}: {kind}. {why}", flush=True)
    print(f"{grades.total()} tests:", ", ".join(f"{count} {kind}" for kind, count in grades.most_common()))


if __name__ == "__main__":
    main(*sys.argv[1:])
