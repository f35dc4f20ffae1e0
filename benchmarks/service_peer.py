"""The peer that `service.py` starts: FastAPI with Vowpal Wabbit. It has no log and no budgets.

Usage: python benchmarks/service_peer.py PORT EVENTS.json tuned|plain

The plain one passes the offers as text, as is usual. The tuned one parses them once, which gives
the same probabilities in less time.
"""

import gc
import json
import random
import sys
from pathlib import Path
from typing import Any

import uvicorn
import vowpalwabbit
from fastapi import FastAPI
from pydantic import BaseModel


class Request(BaseModel):
    placement: str
    context: dict[str, Any]
    visitor: str | None = None


class Answer(BaseModel):
    offer: str
    probability: float


def shared_line(context):
    return "shared |U " + " ".join(
        f"{name}={value}" if isinstance(value, str | bool) else f"{name}:{value}"
        for name, value in context.items()
    )


def build(events, is_tuned):
    offers = sorted({offer for _, offer, _, _ in events})
    actions = [f"|A {offer}" for offer in offers]
    model = vowpalwabbit.Workspace("--cb_explore_adf --epsilon 0.05 -q UA --quiet")
    for context, offer, click, probability in events:
        lines = [
            f"0:{-click}:{probability} {action}" if name == offer else action
            for name, action in zip(offers, actions, strict=True)
        ]
        model.learn([shared_line(context), *lines])
    app, parsed = FastAPI(), model.parse(actions)

    @app.post("/v1/decisions")
    async def decide(request: Request) -> Answer:
        shared = shared_line(request.context)
        chances = model.predict(
            [model.example(shared), *parsed] if is_tuned else [shared, *actions]
        )
        (pick,) = random.choices(range(len(offers)), chances)
        return Answer(offer=offers[pick], probability=chances[pick])

    return app


def run(app, port):
    gc.collect()
    gc.freeze()
    uvicorn.run(
        app,
        port=int(port),
        loop="uvloop",
        http="httptools",
        access_log=False,
        proxy_headers=False,
        server_header=False,
        date_header=False,
        log_level="warning",
    )


if __name__ == "__main__":
    run(build(json.loads(Path(sys.argv[2]).read_text()), sys.argv[3] == "tuned"), sys.argv[1])
