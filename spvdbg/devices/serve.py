"""The worker process: answers its parent's requests, one at a time."""

import os
import pickle
import queue
import signal
import sys
import threading
import traceback
from typing import Any

from spvdbg.errors import SpvdbgError


def serve(role: str) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent decides
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # drivers print

    def send(kind: str, value: object) -> None:
        pickle.dump((kind, value), answers, protocol=5)
        answers.flush()

    backend = _load_backend(role)
    requests: queue.SimpleQueue[tuple[str, tuple[Any, ...]]] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(requests,), daemon=True).start()

    def answer(method: str, arguments: tuple[Any, ...]) -> tuple[str, object]:
        if method == "run":
            arguments += (lambda launch: send("starting", launch),)
        try:
            if isinstance(backend, SpvdbgError):
                raise backend
            return "done", getattr(backend, method)(*arguments)
        except SpvdbgError as error:
            return "refused", str(error)
        except MemoryError:
            return "refused", "This machine ran out of memory for the case. Use smaller shapes, or fewer launches."
        except Exception:
            return "broke", traceback.format_exc()

    while True:
        send(*answer(*requests.get()))


def _listen(requests: "queue.SimpleQueue[tuple[str, tuple[Any, ...]]]") -> None:
    """On a thread of its own, so that the parent's death is noticed while a driver hangs."""
    try:
        while True:
            requests.put(pickle.load(sys.stdin.buffer))
    except EOFError:
        os._exit(0)
    except BaseException:
        traceback.print_exc()
        os._exit(1)


def _load_backend(role: str) -> object:
    if role == "reference":
        from spvdbg.devices.reference.backend import ReferenceBackend

        return ReferenceBackend()
    try:
        from spvdbg.devices.vulkan.backend import VulkanBackend
    except OSError:
        return SpvdbgError(
            "The Vulkan loader is not installed. On Debian or Ubuntu: sudo apt install libvulkan1. "
            "Elsewhere, install your GPU's driver or the Vulkan SDK. Or use --device reference."
        )
    return VulkanBackend()
