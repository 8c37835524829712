"""Keeps a stranger's text from acting on the terminal."""

import re

# Control characters but for newline, those that reverse the direction of text, and halves of surrogate pairs.
_ACTIVE = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """Control characters other than newline, spelled out."""
    return _ACTIVE.sub(lambda match: f"\\x{ord(match[0]):02x}" if match[0] < "\xff" else ascii(match[0])[1:-1], text)


def one_line(text: str, most: int = 2000) -> str:
    """Printable, with newlines spelled out too, and cut short if it is absurdly long."""
    return printable(text[:most] + "..." * (len(text) > most)).replace("\n", "\\n")
