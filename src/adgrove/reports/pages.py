"""A result as one self-contained page, or as a fragment for a notebook."""

from os import PathLike
from typing import Any, TypeAlias

from adgrove.allocation.revenues import Allocation
from adgrove.errors import AdgroveError
from adgrove.evaluation.results import Evaluation, Replay
from adgrove.reports import allocation_report, evaluation_report, replay_report
from adgrove.reports.rendering import templates
from adgrove.runtime.files import written_whole

Result: TypeAlias = Evaluation | Replay | Allocation


def write_report(result: Result, path: str | PathLike[str], source: str = "") -> None:
    """Write the result of `evaluate`, `replay` or `allocate` as an HTML page.

    `source` names the data in the page's heading.
    """
    page = _rendered(result, "report_page.html", source)
    with written_whole(path) as file:
        file.write(page.encode(errors="replace"))


def fragment(result: Result) -> str:
    """Return HTML whose styles reach nothing outside it."""
    return _rendered(result, "report.html", "")


def _rendered(result: Result, frame: str, source: str) -> str:
    parts: dict[str, Any]
    if isinstance(result, Evaluation):
        parts = evaluation_report.parts(result)
    elif isinstance(result, Replay):
        parts = replay_report.parts(result)
    elif isinstance(result, Allocation):
        parts = allocation_report.parts(result)
    else:
        raise AdgroveError(
            f"Reports are of what evaluate, replay or allocate returns, not of {type(result)}."
        )
    return templates().get_template(frame).render(parts, result=result, source=source)
