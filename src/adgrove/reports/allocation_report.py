"""The report of `adgrove allocate`."""

from typing import Any

from markupsafe import Markup

from adgrove.allocation.revenues import Allocation
from adgrove.money import format_rounded
from adgrove.reports import axes, charts
from adgrove.reports.charts import Bar, Series
from adgrove.reports.glossary import RULES

_ADVERTISERS_SHOWN = 15
_ADVERTISERS_LISTED = 1_000


def parts(result: Allocation) -> dict[str, Any]:
    revenues = [
        Bar(name, f"{format_rounded(rule.revenue_micros)} ({rule.ratio:.1%})", rule.revenue)
        for name, rule in result.algorithms.items()
    ]
    bound = Bar("optimum", format_rounded(result.optimum_micros), result.optimum)
    header, rows = result.spend_table(_ADVERTISERS_LISTED)
    headline, summary = verdict(result)
    return {
        "body": "allocation.html",
        "appendix": "spend.html",
        "question": "Which rule earns the most from these budgets?",
        "headline": headline,
        "summary": summary,
        "briefing": briefing(result),
        "phrases": RULES,
        "assumptions": result.assumptions,
        "notes": result.notes,
        "revenues": charts.bars(
            "Revenue, and its share of the optimum", "Revenue", [*revenues, bound]
        ),
        "over_time": _over_time(result),
        "spend_header": header,
        "spend_rows": rows[:_ADVERTISERS_SHOWN],
        "other_spend_rows": rows[_ADVERTISERS_SHOWN:],
        "unlisted": len(result.advertisers) - len(rows),
    }


def briefing(result: Allocation) -> dict[str, str]:
    budgets = format_rounded(int(result.budget_micros.sum()))
    lines = {
        "Measured": f"What each rule for picking ads would earn from {result.queries:,} queries "
        f"({result.without_bidder:,} with no bidder), and {len(result.advertisers):,} advertisers "
        f"whose budgets add up to {budgets}."
    }
    revenues = {name: rule.revenue_micros for name, rule in result.algorithms.items()}
    best, worst = max(revenues, key=revenues.__getitem__), min(revenues, key=revenues.__getitem__)
    rival = "greedy" if revenues.get("greedy", revenues[best]) < revenues[best] else worst
    if lead := revenues[best] - revenues[rival]:
        lines["Worth"] = (
            f"{best} ({RULES[best]}) earns {format_rounded(lead)} more in the period than "
            f"{rival} ({RULES[rival]})."
        )
    return lines


def verdict(result: Allocation) -> tuple[str, str]:
    name, best = max(result.algorithms.items(), key=lambda pair: pair[1].revenue_micros)
    if not best.revenue_micros:
        return "No rule earns anything", "No query met a bid that its budget could pay."
    earned = format_rounded(best.revenue_micros)
    summary = f"That is {best.ratio:.1%} of the optimum, which knows every query in advance."
    if len(result.algorithms) == 1:
        return f"{name} earns {earned}", summary
    tied = [
        n for n, rule in result.algorithms.items() if rule.revenue_micros == best.revenue_micros
    ]
    if len(tied) > 1:
        return f"{', '.join(tied[:-1])} and {tied[-1]} tie at {earned}", summary
    return f"{name} earns the most: {earned}", summary


def _over_time(result: Allocation) -> Markup:
    series = [
        Series(name, list(zip(result.times, rule.revenue_over_time, strict=True)))
        for name, rule in result.algorithms.items()
    ]
    ends = (result.times[0], result.times[-1])
    series.append(Series("optimum", [(at, result.optimum) for at in ends], "limit"))
    return charts.lines(
        "Revenue through the period",
        axes.numbers("Share of the period", result.times, "rate"),
        axes.numbers("Revenue so far", charts.heights(series), "money"),
        series,
    )
