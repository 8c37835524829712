"""The errors that users are meant to see."""

from collections.abc import Iterable


class SpvdbgError(Exception):
    """spvdbg could not do the job. The message names the cause and the fix."""


class NotInstalled(SpvdbgError):
    """A program or a library that spvdbg needs is missing."""

    def __init__(self, cause: str, fix: str) -> None:
        super().__init__(cause, fix)
        self.cause, self.fix = cause, fix

    def __str__(self) -> str:
        return f"{self.cause}. {self.fix}"


class MalformedModule(SpvdbgError):
    """A module is too broken to be understood: an id is missing, or is not the kind of thing its use needs."""


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """A sentence that offers the nearest choice, or else lists them."""
    import difflib

    known = list(choices)
    if close := difflib.get_close_matches(word, known, n=1):
        return f"Did you mean {close[0]!r}?"
    return f"The choices are: {', '.join(known[:20])}{', ...' if len(known) > 20 else ''}."
