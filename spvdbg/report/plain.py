"""Keeps a stranger's text from acting on the terminal, and the maker's paths out of a report."""

import re
from pathlib import Path

# Control characters but for newline, those that reverse the direction of text, and halves of surrogate pairs.
_ACTIVE = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_ABSOLUTE = re.compile(r"""(?<![\w.:/<>)\]])(?:[A-Za-z]:[/\\]|/)(?:[^\s/\\"'<>:]+[/\\])+""")


def printable(text: str) -> str:
    """Control characters other than newline, spelled out."""
    return _ACTIVE.sub(lambda match: f"\\x{ord(match[0]):02x}" if match[0] < "\xff" else ascii(match[0])[1:-1], text)


def one_line(text: str, most: int = 2000) -> str:
    """Printable, with newlines spelled out too, and cut short if it is absurdly long."""
    return printable(f"{text[:most]}..." if len(text) > most else text).replace("\n", "\\n")


def without_paths(text: str) -> str:
    """A report leaves its maker's machine, so an absolute path is cut down to its last part."""
    for own in (Path.cwd(), Path.home()) if "/" in text or "\\" in text else ():
        if own.parent != own:  # these may have spaces in them
            text = re.sub(rf"(?<![\w.]){re.escape(str(own))}(?=[/\\])", "/_", text)
    return _ABSOLUTE.sub("", text)
