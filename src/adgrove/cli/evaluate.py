"""`adgrove evaluate`."""

from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import typer

from adgrove.cli.common_options import AsJson, Cluster, Logs, Seed, Threads
from adgrove.cli.judging import Keep, Report, save_report
from adgrove.cli.output import print_json, print_table, print_text
from adgrove.cli.reading import reads_files
from adgrove.errors import AdgroveError
from adgrove.reports.figures import UNKNOWN, lift_text, reward_text
from adgrove.runtime.files import require_writable

if TYPE_CHECKING:
    from adgrove.evaluation.results import Evaluation
    from adgrove.tables import LogColumns, ReadOptions

_MODELS = ("logistic", "forest", "boosted", "auto")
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
    keep: Keep = None,
    cost: Annotated[
        list[str] | None,
        typer.Option(metavar="OFFER=AMOUNT", help="What showing an offer costs. May be repeated."),
    ] = None,
    value: Annotated[
        float, typer.Option(metavar="AMOUNT", help="What a unit of reward earns.")
    ] = 1.0,
    estimator: Annotated[
        _Estimator, typer.Option(help="Doubly robust, self-normalized or inverse propensity.")
    ] = _Estimator.dr,
    report: Report = None,
    seed: Seed = 0,
    threads: Threads = -1,
    cluster: Cluster = None,
    as_json: AsJson = False,
) -> None:
    """Say whether personalizing would pay on a log."""
    from adgrove.cluster.jobs import on_log
    from adgrove.evaluation.study import evaluate_log
    from adgrove.tables.formats.folders import each_file

    if report:
        require_writable(report, each_file(log))
    settings = keep or (), _costs(cost or []), value, estimator.value, seed, threads
    result = on_log(lambda own: evaluate_log(own, *settings), log, columns, reading, cluster)
    if report:
        save_report(result, report, *log)
    if as_json:
        print_json(result.to_dict())
        return
    _print_offers(result)
    _print_policies(result)
    _print_explanations(result)
    print_text(f"\n{result.summary}")


def _costs(pairs: list[str]) -> dict[str, float]:
    costs = {}
    for pair in pairs:
        name, _, amount = pair.rpartition("=")
        if name in costs:
            raise AdgroveError(f"--cost names {name!r} twice.")
        try:
            costs[name] = float(amount if name else "")
        except ValueError:
            raise AdgroveError(
                f"--cost takes OFFER=AMOUNT, as in mail=0.15, not {pair!r}."
            ) from None
    return costs


def _print_offers(result: "Evaluation") -> None:
    ranked = sorted(result.offers.items(), key=lambda o: (o[0] != result.best_offer, -o[1].rate))
    models = [name for name in _MODELS if any(offer.auc[name] for _, offer in ranked)]
    measure = "rate" if models else result.measure
    rows = [
        [name, f"{offer.rows:,}", reward_text(offer.reward, measure)]
        + [UNKNOWN if offer.auc[model] is None else f"{offer.auc[model]:.3f}" for model in models]
        for name, offer in ranked[:_OFFERS_SHOWN]
    ]
    title = "Offers, with 95% intervals" + (", and each model's held-out AUC" if models else "")
    print_table(title, ["Offer", "Rows", "Reward", *models], rows)
    if len(ranked) > _OFFERS_SHOWN:
        print_text(f"... and {len(ranked) - _OFFERS_SHOWN} more, which --json lists.")
    if result.auc_by_trees:
        curve = ", ".join(f"{point.trees}: {point.auc:.3f}" for point in result.auc_by_trees)
        print_text(f"\nThe forest's AUC by number of trees, on one fold\n{curve}")


def _print_policies(result: "Evaluation") -> None:
    rows = [
        [
            name,
            reward_text(policy.reward, result.measure),
            "" if name == "random" else lift_text(policy.lift_over_random),
            "" if name == "best_offer" else lift_text(policy.lift_over_best_offer),
        ]
        for name, policy in result.policies.items()
    ]
    earned = "Profit" if result.measure == "profit" else "Reward"
    header = ["Policy", earned, "Lift over random", "Lift over best offer"]
    print_table("Policies, on rows that they were not fitted on", header, rows)


def _print_explanations(result: "Evaluation") -> None:
    if result.segments:
        rows = [
            [
                part.rule,
                f"{part.share:.0%}",
                part.offer,
                reward_text(part.gain, result.measure, "+"),
            ]
            for part in result.segments
        ]
        header = ["Segment", "Visitors", "Mostly shown", "Gain for each visitor"]
        print_table("Where the gain over the best offer comes from", header, rows)
    if result.drivers:
        drivers = ", ".join(f"{driver.variable} ({driver.share:.0%})" for driver in result.drivers)
        print_text(f"\nThe variables that drive it: {drivers}.")
