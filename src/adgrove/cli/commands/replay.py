"""`adgrove replay`."""

from typing import TYPE_CHECKING, Annotated

import typer

from adgrove.cli.common_options import AsJson, Cluster, Logs, Seed, Threads
from adgrove.cli.judging import Keep, Report, input_files, print_verdict, save_report
from adgrove.cli.output import print_json, print_table, print_text
from adgrove.cli.reading import reads_files
from adgrove.reports.figures import lift_text, reward_text
from adgrove.reports.glossary import LEARNERS
from adgrove.runtime.files import require_writable

if TYPE_CHECKING:
    from adgrove.tables import LogColumns, ReadOptions


@reads_files
def replay(
    log: Logs,
    columns: "LogColumns",
    reading: "ReadOptions",
    keep: Keep = None,
    runs: Annotated[int, typer.Option(help="Times to play the log for each policy.")] = 4,
    report: Report = None,
    seed: Seed = 0,
    threads: Threads = -1,
    cluster: Cluster = None,
    as_json: AsJson = False,
) -> None:
    """Let policies learn while a log plays, and compare what they earn."""
    from adgrove.cluster.jobs import on_log
    from adgrove.evaluation.replaying import replay_log
    from adgrove.reports import replay_report

    if report:
        require_writable(report, input_files(log, columns))
    settings = runs, keep or (), seed, threads
    result = on_log(lambda own: replay_log(own, *settings), log, columns, reading, cluster)
    if report:
        save_report(result, report, *log)
    if as_json:
        print_json(result.to_dict())
        return
    print_verdict(replay_report.verdict(result), replay_report.briefing(result))
    rows = [
        [
            name,
            ", ".join(f"{setting} {value:g}" for setting, value in policy.setting.items()),
            reward_text(policy.reward, result.measure),
            "" if name == "random" else lift_text(policy.lift_over_random),
        ]
        for name, policy in result.policies.items()
    ]
    title = "Policies, with 95% intervals. Lifts are relative"
    print_table(title, ["Policy", "Setting", "Reward", "Lift over random"], rows)
    print_text("\n" + "\n".join(f"{name}: {LEARNERS[name]}" for name in result.policies))
