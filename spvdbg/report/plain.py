"""Keeps a stranger's text from acting on the terminal."""

import re


def printable(text: str) -> str:
    """Control characters other than newline, spelled out."""
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", lambda match: f"\\x{ord(match[0]):02x}", text)
