"""What a team would write for itself: FastAPI, pydantic and river, storing nothing.

python -m benchmarks.peer_server PORT
"""

import sys
from collections import Counter, defaultdict

import uvicorn
from fastapi import FastAPI, Request
from pydantic import BaseModel, TypeAdapter
from river.drift import ADWIN
from river.linear_model import BayesianLinearRegression


class Event(BaseModel):
    timestamp: float
    request_id: str
    model: str
    input_tokens: float
    cached_tokens: float
    output_tokens: float
    latency_s: float
    cost_usd: float


app = FastAPI()
many = TypeAdapter(list[Event])
watchers = defaultdict(lambda: (BayesianLinearRegression(), ADWIN()))
totals = Counter()


@app.post("/v1/events/llm")
async def ingest(request: Request):
    body = await request.body()
    events = (
        many.validate_json(body)
        if body[:1] == b"["
        else list(map(Event.model_validate_json, body.splitlines()))
    )
    for event in events:
        x = {
            "one": 1.0,
            "input": event.input_tokens,
            "cached": event.cached_tokens,
            "output": event.output_tokens,
        }
        for target, y in (("latency", event.latency_s), ("cost", event.cost_usd)):
            model, detector = watchers[event.model, target]
            detector.update(y - model.predict_one(x))
            model.learn_one(x, y)
            totals["drifts"] += detector.drift_detected
    totals["events"] += len(events)
    return {"accepted": len(events)}


@app.get("/totals")
async def read_totals():
    return totals


if __name__ == "__main__":
    uvicorn.run(app, host="127.0.0.1", port=int(sys.argv[1]), access_log=False, log_level="warning")
