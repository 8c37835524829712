"""Builds the mock driver, and serves as its shader compiler."""

import json
import socketserver
import subprocess
import tempfile
import threading
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import NamedTuple

from layer.build import compiler_words, own_target
from spvdbg.spirv.module import Module
from tests.support import current_manifest


class CompilerCrash(Exception):
    """A compiler raises it to have the driver abort its process."""


class MockDriver(NamedTuple):
    manifest: str
    """For `--device`."""
    environment: dict[str, str]
    """Makes it a program's only driver."""


@contextmanager
def mock_driver(compiler):
    """`compiler(module)` gives the module that lavapipe runs in its place. It is called here, for any process."""
    errors = []

    @cache
    def compiled(binary):
        return compiler(Module.from_binary(binary)).binary

    class Request(socketserver.StreamRequestHandler):
        def handle(self):
            binary = self.rfile.read(int.from_bytes(self.rfile.read(8), "little"))
            try:
                binary = compiled(binary)
            except CompilerCrash:
                return
            except Exception as error:  # To spvdbg it would look like a driver's crash, and hide the test's own bug.
                errors.append(error)
            self.wfile.write(len(binary).to_bytes(8, "little") + binary)

    with tempfile.TemporaryDirectory() as folder:  # pytest's paths can be too long for a socket
        socket = str(Path(folder, "compiler"))
        with socketserver.ThreadingUnixStreamServer(socket, Request) as server:
            manifest = str(_built(Path(folder), socket))
            threading.Thread(target=server.serve_forever, args=(0.02,)).start()
            try:
                names = dict.fromkeys(("VK_DRIVER_FILES", "VK_ICD_FILENAMES"), manifest)
                yield MockDriver(manifest, names | {"XDG_RUNTIME_DIR": folder})
            finally:
                server.shutdown()
    if errors:
        raise errors[0]


def _built(folder, socket):
    real = Path(current_manifest())
    described = json.loads(real.read_bytes())
    lavapipe, library = real.parent / described["ICD"]["library_path"], folder / "mock.so"
    names = f"-DLAVAPIPE={json.dumps(str(lavapipe))}", f"-DCOMPILER={json.dumps(socket)}"
    source = Path(__file__).with_name("driver.c")
    subprocess.run(
        [*compiler_words(own_target(), ["cc"]), *names, "-shared", "-fPIC", source, "-o", library, "-ldl"], check=True
    )
    described["ICD"]["library_path"] = str(library)
    (manifest := folder / "mock.json").write_text(json.dumps(described))
    return manifest
