"""The process in which scripts are tried. It has none of spvdbg's hooks, and nothing that the test has patched."""

import importlib
import os
import pickle
import sys
import tempfile
from itertools import count
from pathlib import Path

from spvdbg.tvm.launcher import run_as_main


def serve() -> None:
    """Answers each script with the fields of an Ending."""
    answers = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    folder = Path(sys.argv[1])
    tempfile.tempdir = str(folder)
    _import_tvm_without_torch()
    for number in count():
        try:
            script, given = pickle.load(sys.stdin.buffer)
        except EOFError:
            return
        file = folder / f"try{number}.py"  # TVMScript reads its own source, and Python keeps that by name.
        file.write_text(script, encoding="utf-8")
        try:
            answer = "finished", "", run_as_main(str(file), given).get("got")
        except Exception as error:
            answer = "raised", f"{type(error).__name__}: {str(error).strip()}", None
        pickle.dump(answer, answers)
        answers.flush()


def _import_tvm_without_torch() -> None:
    """TVM imports PyTorch if there is one, which takes seconds and hundreds of megabytes. No script here needs it."""
    sys.modules["torch"] = None  # type: ignore[assignment]
    importlib.import_module("tvm")
    del sys.modules["torch"]
