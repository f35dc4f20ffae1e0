"""`adgrove demo`."""

import signal
import sys
from typing import TYPE_CHECKING, Annotated

import typer

from adgrove.cli.common_options import AsJson
from adgrove.cli.output import print_json, print_table, print_text, say
from adgrove.cli.service_options import refuse_windows, wait_for_ctrl_c
from adgrove.reports.figures import lift_text, number_text

if TYPE_CHECKING:
    from adgrove.demo.tour import TourResult


def demo(
    visitors: Annotated[int, typer.Option(min=1, max=10_000_000, help="How many come.")] = 12_000,
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 picks a free one.")] = 0,
    seed: Annotated[
        int,
        typer.Option(min=0, help="Fixes the visitors. Timing still moves the figures a little."),
    ] = 0,
    as_json: AsJson = False,
) -> None:
    """Watch the service learn from simulated visitors, and open its dashboard."""
    refuse_windows()
    say("Starting the service on a temporary store.")
    import msgspec

    from adgrove.demo.tour import started

    # Polars has put in a handler under which a wait sleeps through Ctrl-C. Take back Python's.
    signal.signal(signal.SIGINT, signal.getsignal(signal.SIGINT))
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with started(port, seed) as running:
        running.set_up(visitors)
        say(f"\nThe dashboard, already signed in:\n{running.link}\n")
        outcome = running.run(visitors)
        if as_json:
            print_json(msgspec.to_builtins(outcome))
        else:
            _print_outcome(outcome)
        if sys.stdout.isatty():
            say(f"\nThe dashboard stays up until you press Ctrl-C:\n{running.link}")
            wait_for_ctrl_c()


def _print_outcome(outcome: "TourResult") -> None:
    rows = [
        [name, spend.daily_budget, spend.billed, spend.waived]
        for name, spend in outcome.advertisers.items()
    ]
    header = ["Advertiser", "Budget", "Billed", "Waived"]
    print_table("Sponsored listings (simulated)", header, rows)
    rivals = [
        ("The shop's own rule", outcome.baseline_rate, outcome.lift_over_baseline),
        ("Random offers", outcome.control_rate, outcome.lift_over_control),
    ]
    rows = [["Personalized", number_text(outcome.personalized_rate, "rate"), ""]] + [
        [name, number_text(rate, "rate"), lift_text(lift) if lift else "too few clicks to tell"]
        for name, rate, lift in rivals
    ]
    print_table(
        "Home page (simulated)", ["Group", "Click rate", "Lift over it, 95% interval"], rows
    )
    print_text(
        f"\n{outcome.visitors:,} simulated visitors got {outcome.decisions:,} decisions and made "
        f"{outcome.clicks:,} clicks. A real site's lift will differ."
    )
