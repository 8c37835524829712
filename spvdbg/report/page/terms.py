"""spvdbg's own words, for a reader who has never used it. A page explains each beside the part that first uses it."""

import re
from typing import NamedTuple

from markupsafe import Markup

from spvdbg.report.answer import SIMULATOR


class Term(NamedTuple):
    name: str
    pattern: str
    """How it is spelt in a sentence."""
    meaning: str
    """It uses no other term, but for `launch`."""


_VERDICTS = {
    "invalid-module": "The shader breaks a rule of SPIR-V or Vulkan, so a driver may do anything.",
    "invalid-launch": "The host program dispatches the shader wrongly.",
    "undefined-behaviour": "The shader does something whose result Vulkan leaves open, such as a race.",
    "wrong-codegen": "The shader's code computes the wrong thing. The driver runs it as written.",
    "definition-mismatch": "The device computes what the model says, but the test expects something else.",
    "permitted-difference": "The result is not the expected one, but Vulkan allows a driver to give it.",
}

TERMS = (
    *(Term(verdict, verdict, meaning) for verdict, meaning in _VERDICTS.items()),
    Term("%1, %2, ...", r"%\d+", "Ids in the SPIR-V. Point at one, or tab to it, to see where it is made and used."),
    Term("launch", r"launch(?:es)?", "One dispatch of a compute shader. A program's launches are numbered from 0."),
    Term(
        "reference executor",
        r"reference executor",
        f"{SIMULATOR}. It runs on the CPU with no driver, and checks each step.",
    ),
    Term("simulated", r"simulated", f"Of a device: it is no real driver, but {SIMULATOR}."),
    Term("case", r"cases?", "A saved folder of shaders, inputs and expected results. It runs without the program."),
    Term("recording", r"recordings?", "A program's Vulkan work, saved by spvdbg as it ran, with the device's results."),
    Term(
        "good run",
        r"good (?:run|shader|result|one)",
        "A run or a shader that is known to be right, and was given to spvdbg to compare with.",
    ),
    Term("latent", r"latent", "The fault is real, though it did no harm this time."),
    Term("accepted", r"accepted", "The project's own settings list this fault as known, so it fails no build."),
    Term("invocation", r"invocations?", "One thread of a launch. A workgroup is a block of threads."),
    Term(
        "never written",
        r"never[ -]written|unwritten",
        "The element still holds the marker that spvdbg filled its buffer with beforehand.",
    ),
    Term(
        "special values",
        r"special values",
        "Simple inputs, such as all 0 or all 1, from which it is easy to see what the shader really computes.",
    ),
    Term("workaround", r"workarounds?", "A change that avoids a bug elsewhere, and keeps what the code means."),
    Term("stage", r"stages?", "The code as one compiler pass left it."),
    Term(
        "definition",
        r"definition|as defined",
        "The function as it was given to TVM, before any pass. Its result is taken to be the right one.",
    ),
    Term("TIR", r"TIR|TVMScript", "TVM's loop-level code, from which it generates a shader. TVMScript is its text."),
    Term("binding", r"binding(?= [a-z])", "A named step of the model's Relax graph."),
    Term("reproducer", r"reproducer", "A short Python script, repro.py, that shows the fault with TVM alone."),
    Term("faulty", r"faulty", "Of a launch: it breaks a rule, or gives a result that it must not."),
    Term("permitted", r"permitted", "Not exact, but within the error that Vulkan allows a driver."),
    Term("unexplained", r"unexplained", "Of a launch: its result differs, and spvdbg can't show that this is a fault."),
    Term("unchecked", r"unchecked", "Of a launch: spvdbg did not judge it, so it may be right or wrong."),
    Term("rtol, atol", r"rtol", "An element is right if it is within atol + rtol × |expected| of the expected value."),
)

# A listing, a command or a name is not spvdbg's wording.
_NOT_PROSE = re.compile(
    r'(<pre\b.*?</pre>|<code\b.*?</code>|<td class="(?:name|data)">.*?</td>|<[^>]*>)',
    re.DOTALL,
)


class Glossary:
    """Give it the parts of one page in order."""

    def __init__(self, terms: tuple[Term, ...] = TERMS) -> None:
        self._unexplained = list(terms)

    def first_uses(self, html: str) -> tuple[Markup, list[Term]]:
        """The terms that no earlier part has used, in their order here, and the part with each of those marked."""
        pieces, places = _NOT_PROSE.split(html), {}
        for term in self._unexplained:
            pattern = re.compile(rf"(?<![\w-])(?:{term.pattern})(?![\w-])", re.IGNORECASE)
            for at in range(0, len(pieces), 2):
                if found := pattern.search(pieces[at]):
                    places[term] = at, found.start(), found.end()
                    break
        for at, start, end in sorted(places.values(), reverse=True):
            pieces[at] = f"{pieces[at][:start]}<dfn>{pieces[at][start:end]}</dfn>{pieces[at][end:]}"
        self._unexplained = [each for each in self._unexplained if each not in places]
        return Markup("".join(pieces)), sorted(places, key=places.__getitem__)
