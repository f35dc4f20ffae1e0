"""The peer that `service_catalog.py` starts. Like `service_peer.py`, it has no log and no budgets.

Usage: python benchmarks/service_catalog_peer.py PORT EVENTS.json tuned|plain

The plain one uses FastAPI's and Vowpal Wabbit's documented interfaces. The tuned one reads and
writes JSON with msgspec, and calls the bindings under `Workspace.predict`, which makes no Python
object for each action. Both prepare each offer's part of its line once.
"""

import json
import random
import sys
from pathlib import Path
from typing import Any

import msgspec
import pylibvw
import vowpalwabbit
from fastapi import FastAPI, Request, Response
from pydantic import BaseModel
from service_peer import Answer, run, shared_line


class Search(BaseModel):
    placement: str
    context: dict[str, Any]
    eligible: list[dict[str, Any]]


def build(catalog, events, is_tuned):
    model = vowpalwabbit.Workspace("--cb_explore_adf --epsilon 0.05 -q UC --quiet")
    starts = {
        offer: f"|A {offer} |C {own['category']} rating:{own['rating']:.1f} |V relevance:"
        for offer, own in catalog.items()
    }

    def actions(eligible):
        return [f"{starts[own['offer']]}{own['relevance']} km:{own['km']}" for own in eligible]

    for context, shown, click, probability in events:
        model.learn([shared_line(context), f"0:{-click}:{probability} {actions([shown])[0]}"])

    async def plain(search: Search) -> Answer:
        chances = model.predict([shared_line(search.context), *actions(search.eligible)])
        (pick,) = random.choices(range(len(chances)), chances)
        return Answer(offer=search.eligible[pick]["offer"], probability=chances[pick])

    async def tuned(request: Request):
        search = msgspec.json.decode(await request.body())
        lines = [shared_line(search["context"]), *actions(search["eligible"])]
        examples = model._parse("\n".join(lines))
        pylibvw.vw.predict_multi(model, examples)
        chances = pylibvw.example.get_action_scores(examples[0])
        pylibvw.vw._finish_example_multi_ex(model, examples)
        (pick,) = random.choices(range(len(chances)), chances)
        answer = {"offer": search["eligible"][pick]["offer"], "probability": chances[pick]}
        return Response(msgspec.json.encode(answer), media_type="application/json")

    app = FastAPI()
    app.post("/v1/decisions")(tuned if is_tuned else plain)
    return app


if __name__ == "__main__":
    run(build(*json.loads(Path(sys.argv[2]).read_text()), sys.argv[3] == "tuned"), sys.argv[1])
