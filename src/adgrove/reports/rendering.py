"""Templates. Whatever they are given is escaped, so users' text stays text."""

import functools
import itertools
import json
import re
from collections.abc import Sequence

import jinja2
from markupsafe import Markup

from adgrove.money import format_rounded
from adgrove.reports.figures import (
    brief_text,
    cents_text,
    gain_text,
    lift_text,
    number_text,
    reward_text,
)

_INTERVAL = re.compile(r"\[[-+0-9.,e% ]{1,60}\](?=</td>)")


@functools.cache
def templates(*packages: str) -> jinja2.Environment:
    """Return the templates of the reports, and those of these packages."""
    environment = jinja2.Environment(
        loader=jinja2.ChoiceLoader(list(map(jinja2.PackageLoader, (*packages, "adgrove.reports")))),
        autoescape=True,
        auto_reload=False,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters.update(
        brief=brief_text,
        cents=cents_text,
        count="{:,.0f}".format,
        figure=number_text,
        gain=gain_text,
        json=functools.partial(json.dumps, ensure_ascii=False),
        labeled=_labeled,
        lift=lift_text,
        money=format_rounded,
        reward=reward_text,
        share="{:.1%}".format,
        unbroken=_unbroken,
    )
    return environment


def _unbroken(rows: Markup) -> Markup:
    """Keep each interval on one line, so that on paper it wraps below its value as a whole."""
    return Markup(_INTERVAL.sub(r'<span class="interval">\g<0></span>', str(rows)))


def _labeled(rows: Markup, header: Sequence[str]) -> Markup:
    """Give each cell its column's name, which a phone shows in place of the header."""
    openings = itertools.cycle([Markup('<td data-label="{}"').format(name) for name in header[1:]])
    return Markup(re.sub("<td", lambda _: str(next(openings)), rows))
