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
    with common.chosen_device(arguments) as device:
        from spvdbg.case.model import Case
        from spvdbg.case.reader import is_case, load_case
        from spvdbg.report.json import device_json, violation_json
        from spvdbg.report.text import show
        from spvdbg.rules.lint import lint
        from spvdbg.spirv.module import Module
        from spvdbg.spirv.reader import load_module

        path = arguments.subject
        is_folder_of_shaders = path.is_dir() and not any(path.rglob("case.json"))
        files = sorted([*path.glob("*.spv"), *path.glob("*.spvasm")]) if is_folder_of_shaders else []
        subjects: dict[str, Case | Module] = {each.name: load_module(each) for each in files}
        subjects = subjects or {"": load_case(path) if is_case(path) else load_module(path)}
        found = {name: lint(subject, device) for name, subject in subjects.items()}
    if arguments.json:
        violations = [violation_json(each) | {"file": name or None} for name in found for each in found[name]]
        common.print_json({"violations": violations, "device": device_json(device.info)})
    elif any(found.values()):
        for name in filter(found.__getitem__, found):
            show([f"{name}:" * bool(name), *found[name]], subjects[name])
            print()
        show("A broken rule need not be the cause of a wrong result: `spvdbg bisect` finds out.")
    else:
        show(f"No rule is broken{f' in {len(files)} shaders' * (len(files) > 1)}, for {device.info}.")
    return int(any(found.values()))
