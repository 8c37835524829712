"""`spvdbg lint`"""

import argparse
from pathlib import Path

from spvdbg.cli import common


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "subject", type=Path, metavar="SHADER|CASE", help="a .spv or .spvasm file, a folder of them, or a case"
    )
    common.add_device(parser)
    common.add_json(parser)


def execute(arguments: argparse.Namespace) -> int:
    with common.chosen_device(arguments) as chosen:
        from spvdbg.case.model import Case
        from spvdbg.case.reader import is_case, load_case
        from spvdbg.comparison.recorded.playback import device_for
        from spvdbg.report.advice import Advice, bisect_command
        from spvdbg.report.json import device_json, violation_json
        from spvdbg.report.text import show, show_next_step
        from spvdbg.rules.lint import lint
        from spvdbg.spirv.module import Module
        from spvdbg.spirv.reader import load_module

        path = arguments.subject
        is_folder_of_shaders = path.is_dir() and not any(path.rglob("case.json"))
        files = sorted([*path.glob("*.spv"), *path.glob("*.spvasm")]) if is_folder_of_shaders else []
        subjects: dict[str, Case | Module] = {each.name: load_module(each) for each in files}
        subjects = subjects or {"": load_case(path) if is_case(path) else load_module(path)}
        device = device_for(case, chosen) if isinstance(case := subjects.get(""), Case) else chosen
        found = {name: lint(subject, device) for name, subject in subjects.items()}
    is_broken = any(not each.is_note for violations in found.values() for each in violations)
    if arguments.json:
        listed: dict[str, list[object]] = {"violations": [], "notes": []}
        for name, violations in found.items():
            for each in violations:
                fields = violation_json(each, subjects[name]) | {"file": name or None}
                listed["notes" if each.is_note else "violations"].append(fields)
        common.print_json({**listed, "device": device_json(device.info)})
        return int(is_broken)
    for name, violations in found.items():
        if violations:
            show([f"{name}:" if name else "", *violations], subjects[name])
            print()
    if is_broken:
        show("A broken rule need not be the cause of a wrong result.")
        if isinstance(case, Case):
            command = bisect_command(path, None if case.recording else arguments.device)
            show_next_step(Advice("Find out whether it is.", command))
    else:
        other, where = "other " if any(found.values()) else "", f" in {len(files)} shaders" if len(files) > 1 else ""
        show(f"No {other}rule is broken{where}, for {device.info}.")
    return int(is_broken)
