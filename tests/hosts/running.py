"""Runs the programs here, with `spvdbg record` and without."""

import os
import subprocess
import sys
import sysconfig

from spvdbg import load_case
from tests.support import ROOT, current_manifest, spvdbg

SEARCH_PATH = {"PYTHONPATH": str(ROOT), "PATH": os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])}
CURRENT = {"VK_ICD_FILENAMES": current_manifest(), "XDG_RUNTIME_DIR": "/tmp"}


def host(*words):
    return [sys.executable, "-m", "tests.hosts", *words]


def record(folder, command, *options, status=0, **environment):
    done = spvdbg("record", "--out", folder, *options, "--", *command, **SEARCH_PATH, **environment)
    assert done.returncode == status, done.stderr
    return done


def recorded(folder, *words, options=(), status=0, **environment):
    record(folder, host(*words), *options, status=status, **environment)
    return load_case(folder)


def numbers(case):
    return [each.number for each in case.recording.launches]


def plain_output(command, **environment):
    return subprocess.run(command, env=os.environ | SEARCH_PATH | environment, capture_output=True, text=True).stdout
