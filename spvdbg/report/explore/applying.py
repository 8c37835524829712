"""What became of the edited shader that a program was run with."""

from spvdbg.case.names import shortened
from spvdbg.record.applying import AppliedRun
from spvdbg.report.json import Json
from spvdbg.report.terminal import Page, terminal_width
from spvdbg.report.wording import counted


def applied_page(run: AppliedRun, launch: int | None = None) -> Page:
    """`launch` is the number by which the kernel was chosen."""
    page = Page(terminal_width())
    page.paragraph(" ".join([_summary(run, launch), *run.replacement.cautions]))
    return page


def _summary(run: AppliedRun, launch: int | None = None) -> str:
    kernel = shortened(run.replacement.kernel) if launch is None else f"launch {launch}'s shader"
    edit = f"edit of {kernel}"
    if run.refused:
        return f"The driver refused to make {counted(run.refused, 'pipeline')} with the {edit}."
    if run.was_used:
        return f"The program used the {edit}, in {counted(run.pipelines, 'pipeline')}."
    if run.pipelines:
        why = f"the program made {counted(run.pipelines, 'pipeline')} with it, and bound none."
    elif run.was_loaded:
        why = f"the program loaded the original, and made no pipeline of its entry point {run.replacement.entry}."
    elif run.has_started_vulkan:
        why = (
            "the program made no pipeline of the original's bytes. It may be another build, or choose "
            "another kernel for this device or these settings. Record it again to see."
        )
    else:
        why = "the program never started Vulkan through the system's loader."
    return f"The {edit} was never used: {why}"


def applied_json(run: AppliedRun) -> Json:
    return {
        "used": run.was_used,
        "summary": _summary(run),
        "status": run.status,
        "kernel": run.replacement.kernel,
        "loaded": run.was_loaded,
        "pipelines": run.pipelines,
        "refused": run.refused,
        "cautions": run.replacement.cautions,
    }
