"""How values show themselves in Jupyter: with no script, and readable even where styles are stripped."""

from markupsafe import Markup

from spvdbg.case.compare import Comparison
from spvdbg.diagnose.diagnosis import Diagnosis, Probing
from spvdbg.report.html import asset, diagnosis_body, diff_sections, fill, pictures
from spvdbg.report.listing import spirv_listing
from spvdbg.report.page.markup import Lister
from spvdbg.spirv.diff.changes import Diff
from spvdbg.spirv.module import Module

# A notebook holds many outputs, and is often kept under version control.
_LISTING_BYTES = 40_000
# MathJax would take a name between dollar signs for a formula.
_CELL = Markup('<div class="spvdbg tex2jax_ignore mathjax_ignore"><style>{}</style>{}</div>')


def render(value: Module | Diff | Probing | Comparison | Diagnosis) -> str:
    return str(_CELL.format(asset("parts.css"), _body(value)))


def _body(value: Module | Diff | Probing | Comparison | Diagnosis) -> Markup:
    match value:
        case Module():
            return fill("module.html", module=value, listing=Lister(_LISTING_BYTES)(spirv_listing(value, ())))
        case Diff():
            return fill("diff.html", difference=value, sections=diff_sections(value, Lister(_LISTING_BYTES // 2)))
        case Probing():
            return fill("probing.html", probing=value, said=())
        case Comparison():
            return fill("comparison.html", comparison=value, maps=pictures(value))
        case Diagnosis():
            return diagnosis_body(value, is_cell=True)
