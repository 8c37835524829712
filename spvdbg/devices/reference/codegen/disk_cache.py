"""Machine code from earlier runs, in the user's cache folder. Losing it costs only time."""

import hashlib
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from platformdirs import user_cache_path

MOST_FILES = 2048
_DIGEST_BYTES = 32


def remembered(key: str, make: Callable[[], bytes]) -> bytes:
    """A file starts with the digest of the rest, so that a torn one is never run."""
    file = user_cache_path("spvdbg") / "kernels" / hashlib.sha256(key.encode()).hexdigest()
    with suppress(OSError):
        stored = file.read_bytes()
        if stored[:_DIGEST_BYTES] == hashlib.sha256(stored[_DIGEST_BYTES:]).digest():
            file.touch()
            return stored[_DIGEST_BYTES:]
    made = make()
    with suppress(OSError):
        file.parent.mkdir(0o700, parents=True, exist_ok=True)
        file.write_bytes(hashlib.sha256(made).digest() + made)
        _drop_oldest(file.parent)
    return made


def _drop_oldest(folder: Path) -> None:
    if len(files := list(folder.iterdir())) > MOST_FILES:
        for each in sorted(files, key=os.path.getmtime)[: MOST_FILES // 4]:
            each.unlink()
