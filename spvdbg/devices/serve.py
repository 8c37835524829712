"""The worker process: answers its parent's requests, one at a time."""

import os
import pickle
import queue
import signal
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from typing import Any

from spvdbg.devices.alarm import Alarm
from spvdbg.devices.stepper import Backend, Sessions
from spvdbg.devices.transfer import receive
from spvdbg.devices.worker import BackendFailure, SessionGone
from spvdbg.errors import NotInstalled, SpvdbgError

STACK_BYTES = 64 << 20  # the executor's unoptimised code gives each value of a long shader a place on the stack
_LULL_SECONDS = 0.02

Request = tuple[str, tuple[Any, ...]]


def serve(role: str) -> None:
    """This thread only listens, so that the parent's death is noticed while a driver hangs."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent decides
    requests: queue.SimpleQueue[Request] = queue.SimpleQueue()
    threading.stack_size(STACK_BYTES)
    threading.Thread(target=_until_exit, args=(_answer_all, role, requests), daemon=True).start()
    _until_exit(_listen, requests)


def _until_exit(work: Callable[..., None], *arguments: object) -> None:
    try:
        work(*arguments)
    except EOFError:
        os._exit(0)
    except BaseException:
        traceback.print_exc()
        os._exit(1)


def _listen(requests: "queue.SimpleQueue[Request]") -> None:
    while True:
        requests.put(receive(sys.stdin.buffer))


def _answer_all(role: str, requests: "queue.SimpleQueue[Request]") -> None:
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # drivers print
    backend = _load_backend(role)
    sessions = backend if isinstance(backend, SpvdbgError) else Sessions(backend)
    lull = Alarm()
    while True:
        for answer in _answers(sessions, *requests.get()):
            pickle.dump(answer, answers, protocol=5)
            # Waking the parent takes as long as a small launch, but a driver's crash is placed by the last report.
            if role == "reference" and answer[0] == "part":
                lull.set(_LULL_SECONDS, answers.flush)
            else:
                lull.clear()
                answers.flush()
        del answer  # it may hold all of a case's memories


def _answers(sessions: Sessions | SpvdbgError, method: str, arguments: tuple[Any, ...]) -> Iterator[tuple[str, object]]:
    try:
        if isinstance(sessions, SpvdbgError):
            raise sessions
        if isinstance(value := getattr(sessions, method)(*arguments), Iterator):
            yield from (("part", each) for each in value)
            value = None
        yield "done", value
    except SessionGone:
        yield "gone", None
    except BackendFailure as error:
        yield "failed", str(error)
    except SpvdbgError as error:
        yield "refused", error if isinstance(error, NotInstalled) else str(error)
    except MemoryError:
        yield "refused", "This machine ran out of memory for the case. Use smaller shapes, or fewer launches."
    except Exception:
        yield "broke", traceback.format_exc()


def _load_backend(role: str) -> Backend | SpvdbgError:
    if role == "reference":
        from spvdbg.devices.reference.backend import ReferenceBackend

        return ReferenceBackend()
    try:
        from spvdbg.devices.vulkan.backend import VulkanBackend
    except OSError:
        return NotInstalled(
            "The Vulkan loader is not installed",
            "On Debian or Ubuntu: sudo apt install libvulkan1. "
            "Elsewhere, install your GPU's driver or the Vulkan SDK. Or use --device reference.",
        )
    return VulkanBackend()
