"""Runs a program with an edited shader in place of its own, through the layer in layer/replacing/."""

import os
import signal
import subprocess
import tempfile
import threading
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO

from spvdbg.case.model import Case
from spvdbg.case.steps import Launch
from spvdbg.errors import SpvdbgError
from spvdbg.explore.choice import kernel_names, of_one_shader, sharing_its_shader
from spvdbg.explore.edited import EditedShader, Replacement, file_stem, replacement_for
from spvdbg.output import STOP_SIGNALS, handling_signals
from spvdbg.record.environment import REPLACEMENTS, replacing_environment
from spvdbg.spirv.module import Module
from spvdbg.spirv.reflect import reflect

_SIGNALLED = 128


@dataclass(frozen=True)
class AppliedRun:
    replacement: Replacement
    status: int
    """The program's, as a shell would give it."""
    has_started_vulkan: bool
    was_loaded: bool
    """The program gave the driver the original's very bytes."""
    pipelines: int
    """How many were made with the edit."""
    refused: int
    """How many the driver would not make with it."""
    was_used: bool
    """One of them was bound to a command buffer."""


def apply_shader(
    original: Case | Module,
    shader: EditedShader,
    command: Sequence[str],
    *,
    launch: int | None = None,
    kernel: str | None = None,
    stdout: IO[str] | None = None,
) -> AppliedRun:
    """The edit goes into every pipeline that the program makes of the original's bytes and entry point."""
    if not command:
        raise SpvdbgError("There is no program to run. Give it last: spvdbg apply bug fixed.comp -- ./program")
    replacement = _replacement(original, shader, launch, kernel)
    with _folder() as folder:
        number = _add(replacement, folder)
        status = _run(command, replacing_environment(folder), stdout)
        logs = [each.read_text(encoding="ascii") for each in folder.glob("*.log")]
    events = Counter(line for each in logs for line in each.splitlines())
    loaded, made, refused, bound = (events[f"{each} {number}"] for each in ("loaded", "made", "refused", "bound"))
    return AppliedRun(replacement, status, bool(logs), bool(loaded or made or refused), made, refused, bool(bound))


def _replacement(original: Case | Module, edited: EditedShader, launch: int | None, kernel: str | None) -> Replacement:
    if isinstance(original, Module):
        if launch is not None:
            raise SpvdbgError("A shader has no launches. Leave out --launch, or give a recording.")
        if kernel is None and len(original.entry_points) > 1:
            raise SpvdbgError(f"Choose an entry point with --kernel: {', '.join(original.entry_points)}.")
        return replacement_for([Launch(original, reflect(original, kernel).entry, (1, 1, 1), ())], edited)
    index = of_one_shader(original, launch, kernel, file_stem(edited))[0]
    found = replacement_for([original.launches[each] for each in sharing_its_shader(original, index)], edited, original)
    return replace(found, kernel=kernel_names(original)[index])


@contextmanager
def _folder() -> Iterator[Path]:
    """One `apply` that runs another shares its folder, so that the edits of both are made."""
    if outer := os.environ.get(REPLACEMENTS):
        yield Path(outer)
        return
    with tempfile.TemporaryDirectory(prefix="spvdbg-", ignore_cleanup_errors=True) as folder:
        yield Path(folder)


def _add(replacement: Replacement, folder: Path) -> int:
    others = [(each.with_suffix(".original").read_bytes(), each.read_bytes()) for each in folder.glob("*.entry")]
    if (replacement.original.binary, replacement.entry.encode()) in others:
        raise SpvdbgError("The `spvdbg apply` that runs this one has an edit of the same kernel. Give only one.")
    number = len(others)
    (folder / f"{number}.original").write_bytes(replacement.original.binary)
    (folder / f"{number}.edited").write_bytes(replacement.shader.binary)
    (folder / f"{number}.entry").write_bytes(replacement.entry.encode())
    return number


def _run(command: Sequence[str], environment: dict[str, str], stdout: IO[str] | None) -> int:
    try:
        process = subprocess.Popen(command, env=environment, stdout=stdout, close_fds=False)
    except OSError as error:
        raise SpvdbgError(f"{command[0]} can't be run: {error.strerror}. Give the command after `--`.") from None

    def pass_on(number: int, _: object) -> None:
        """The terminal gives Ctrl-C to the program itself, which decides what it means."""
        if signal.Signals(number).name in ("SIGTERM", "SIGHUP"):
            process.send_signal(number)

    is_main_thread = threading.current_thread() is threading.main_thread()  # No other may handle signals.
    with handling_signals(pass_on, STOP_SIGNALS if is_main_thread else ()):
        status = process.wait()
    return _SIGNALLED - status if status < 0 else status
