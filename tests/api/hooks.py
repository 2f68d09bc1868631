"""Points most of Schemathesis's requests at things that exist, and makes each of them end."""

import itertools
from collections import defaultdict

import schemathesis

KNOWN = {
    "name": ["moved", "real", "real"],
    "session": ["other", "main"],
    "tag": ["first"],
    "run": [],
    "id": [],
}
TURNS = defaultdict(itertools.count)


@schemathesis.hook
def before_call(_context, case, _kwargs):
    turn = next(TURNS[case.operation.label])
    path = case.path_parameters or {}
    # Every fourth request keeps the path that was made up for it.
    if turn % 4 != 3:
        for name in path:
            if known := KNOWN.get(name):
                path[name] = known[-1 - turn % min(len(known), 3)]
    # These computers have to outlast the run.
    ends_it = case.operation.path.endswith(("/seal", "/settings")) or (
        case.operation.label == "DELETE /v1/computers/{name}"
    )
    if ends_it and path.get("name") in KNOWN["name"]:
        path["name"] = "doomed"
    if isinstance(case.query, dict) and "follow" in case.query:
        case.query["before"] = 3
    if case.operation.path.endswith("/runs") and isinstance(case.body, dict):
        case.body["timeout"] = case.body.get("timeout") or "300ms"


@schemathesis.hook
def after_call(_context, case, response):
    if case.method.upper() != "POST" or response.status_code >= 300:
        return
    if "application/json" in response.headers.get("content-type", []):
        made = response.json()
        for name in ("run", "id"):
            if made.get(name) is not None:
                KNOWN[name].append(made[name])
