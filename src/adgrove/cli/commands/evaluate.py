"""`adgrove evaluate`."""

from dataclasses import replace
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import typer

from adgrove.cli.common_options import AsJson, Cluster, Logs, Seed, Threads
from adgrove.cli.judging import Cost, Keep, Report, Value, costs_of, input_files, save_report
from adgrove.cli.output import print_json, print_paragraphs, print_table, print_text
from adgrove.cli.reading import reads_files
from adgrove.reports.figures import gain_text
from adgrove.runtime.files import require_writable

if TYPE_CHECKING:
    from adgrove.evaluation.results import Evaluation
    from adgrove.reports.briefing import Grid
    from adgrove.tables import LogColumns, ReadOptions

_OFFERS_SHOWN = 20


class _Estimator(StrEnum):
    dr = "dr"
    snips = "snips"
    ips = "ips"


@reads_files
def evaluate(
    log: Logs,
    columns: "LogColumns",
    reading: "ReadOptions",
    baseline: Annotated[
        str | None,
        typer.Option(
            metavar="COL",
            help="The offer that your own rule would show, to compare with.",
            rich_help_panel="Columns of the log",
        ),
    ] = None,
    keep: Keep = None,
    cost: Cost = None,
    value: Value = 1.0,
    estimator: Annotated[
        _Estimator, typer.Option(help="Doubly robust, self-normalized or inverse propensity.")
    ] = _Estimator.dr,
    auc: Annotated[
        bool, typer.Option("--auc", help="Also print how well each model ranks visitors.")
    ] = False,
    report: Report = None,
    seed: Seed = 0,
    threads: Threads = -1,
    cluster: Cluster = None,
    as_json: AsJson = False,
) -> None:
    """Say whether personalizing would pay on a log."""
    from adgrove.cluster.jobs import on_log
    from adgrove.engine.precompiling import compiling_ahead
    from adgrove.evaluation.study import evaluate_log

    if report:
        require_writable(report, input_files(log, columns))
    columns = replace(columns, baseline=baseline)
    settings = keep or (), costs_of(cost), value, estimator.value, seed, threads
    with compiling_ahead(threads):
        result = on_log(lambda own: evaluate_log(own, *settings), log, columns, reading, cluster)
    if report:
        save_report(result, report, *log)
    if as_json:
        print_json(result.to_dict())
    else:
        _print_result(result, auc)


def _print_result(result: "Evaluation", with_auc: bool) -> None:
    from adgrove.reports import briefing

    print_paragraphs(
        result.summary,
        f"Measured: {briefing.what_was_measured(result)}",
        f"Worth: {briefing.what_it_is_worth(result)}",
    )
    _print_offers("Offers, with 95% intervals", briefing.offer_grid(result))
    title = "Policies, on rows that they were not fitted on. Lifts are relative"
    print_table(title, *briefing.policy_grid(result))
    terms = briefing.policy_terms(result)
    print_text("\n" + "\n".join(f"{name}: {term.phrase}" for name, term in terms.items()))
    _print_explanations(result)
    if not with_auc:
        return
    if aucs := briefing.auc_grid(result):
        _print_offers("Each model's held-out AUC", aucs)
    else:
        print_text("\nThere is no AUC, which needs single showings with rewards of both 0 and 1.")
    if result.auc_by_trees:
        curve = ", ".join(f"{point.trees}: {point.auc:.3f}" for point in result.auc_by_trees)
        print_text(f"\nThe forest's AUC by number of trees, on one fold\n{curve}")


def _print_offers(title: str, grid: "Grid") -> None:
    print_table(title, grid.header, grid.rows[:_OFFERS_SHOWN])
    if len(grid.rows) > _OFFERS_SHOWN:
        print_text(f"... and {len(grid.rows) - _OFFERS_SHOWN} more, which --json lists.")


def _print_explanations(result: "Evaluation") -> None:
    if result.segments:
        rows = [
            [part.rule, f"{part.share:.0%}", part.offer, gain_text(part.gain, result.measure)]
            for part in result.segments
        ]
        header = ["Segment", "Visitors", "Mostly shown", "Gain for each visitor"]
        print_table("Where the gain over the best offer comes from", header, rows)
    if result.drivers:
        drivers = ", ".join(f"{driver.variable} ({driver.share:.0%})" for driver in result.drivers)
        print_text(f"\nThe variables that drive it: {drivers}.")
