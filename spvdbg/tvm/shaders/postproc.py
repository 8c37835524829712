"""The one place where TVM shows each shader that it generates, and takes another for it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from spvdbg.tvm import registry

CALLBACK = "tvm_callback_vulkan_postproc"


@contextmanager
def rewriting_shaders(rewrite: Callable[[bytes], bytes]) -> Iterator[None]:
    """Pass every shader through the callback that was there, and then through `rewrite`."""
    previous = registry.get(CALLBACK)

    def callback(code: Any, *target: Any) -> bytes | bytearray:  # No target before May 2023.
        shader = rewrite(bytes(previous(code, *target) if previous else code))
        return bytearray(shader) if isinstance(code, bytearray) else shader

    with registry.replaced(CALLBACK, callback):
        yield
