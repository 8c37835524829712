"""Runs a program under the layer, with its own input and output, and saves what it did however it ends."""

import logging
import signal
import subprocess
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

import psutil

from spvdbg.case.model import Case
from spvdbg.case.writer import CASE_FILES, write_case
from spvdbg.errors import SpvdbgError
from spvdbg.output import check_free, publishing
from spvdbg.record.assemble import assemble
from spvdbg.record.environment import Selection, layer_environment
from spvdbg.record.journal import Journal
from spvdbg.toolchain import programs

_RESERVE_BYTES = 4 << 20  # so that there is room for case.json and the shaders when the disk has filled
_SIGNALLED = 128

log = logging.getLogger(__name__)


def record(command: Sequence[str], folder: Path, selection: Selection) -> tuple[Case, int]:
    """Gives the recording, and the program's exit status as a shell would."""
    check_free(folder, CASE_FILES)
    programs.find("spirv-dis")  # before the program has run in vain
    scratch_folder = partial(tempfile.TemporaryDirectory, dir=folder, prefix=".spvdbg-", ignore_cleanup_errors=True)
    with publishing(folder) as staging, scratch_folder() as scratch:
        journals, reserve = Path(scratch), Path(scratch, "reserve")
        environment = layer_environment(journals, selection)
        reserve.write_bytes(bytes(_RESERVE_BYTES))
        status = _run(command, environment)
        _wait_for_writers(journals)
        reserve.unlink()
        case = assemble([_taken(each) for each in sorted(journals.glob("*.jsonl"))], status)
        write_case(case, staging)
    return case, _SIGNALLED - status if status < 0 else status


def _taken(lines: Path) -> Journal:
    journal = Journal(lines)
    lines.unlink()  # which makes room
    return journal


def _run(command: Sequence[str], environment: dict[str, str]) -> int:
    try:
        program = subprocess.Popen(command, env=environment, close_fds=False)
    except OSError as error:
        raise SpvdbgError(f"{command[0]} can't be run: {error.strerror}. Give the command after `--`.") from None
    # The terminal gives Ctrl-C to the program itself, which decides what it means.
    handlers = {signal.SIGINT: lambda *_: None, signal.SIGTERM: lambda *_: program.terminate()}
    previous = {number: signal.signal(number, handler) for number, handler in handlers.items()}
    try:
        return program.wait()
    finally:
        for number, each in previous.items():
            signal.signal(number, each)


def _wait_for_writers(journals: Path) -> None:
    """A launcher may end before the process that it started. Ctrl-C then ends that one."""
    for lines in journals.glob("*.jsonl"):
        with suppress(psutil.Error):
            process = psutil.Process(int(lines.stem.rpartition("-")[2]))
            while process.environ().get("SPVDBG_JOURNALS") == str(journals.absolute()):
                log.info("waiting for process %d, which is still recording", process.pid)
                try:
                    time.sleep(0.1)
                except KeyboardInterrupt:
                    process.terminate()
