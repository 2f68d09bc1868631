import gzip
import json
import re

import pytest
from e2b import AuthenticationException, Sandbox, SandboxException, SandboxUnreachableException
from lab import ROOT
from serving import session

# From the router, so that no route can be added and left untested.
ROUTER = (ROOT / "arc/server/src/e2b/mod.rs").read_text()
OF_A_SANDBOX = re.findall(r'\.route\("([^"]*/sandboxes/\{id\}[^"]*)", (\w+)\(', ROUTER)
SANDBOX_API = ["GET /health", "GET /files", "POST /files"] + [
    f"POST {path}" for path in re.findall(r'\.route\("(/\w+\.\w+/\w+)"', ROUTER)
]
STREAM = {"content-type": "application/connect+json"}


def envelope(message) -> bytes:
    text = json.dumps(message).encode()
    return b"\0" + len(text).to_bytes(4, "big") + text


def test_one_owner_reaches_nothing_of_anothers(box, server, lab):
    taken = box.create_snapshot().snapshot_id
    other = ["env", f"ARC_HOME={lab.folder}/other", lab.binary]
    did = json.loads(lab.host(*other, "id", "--json"))["did"]
    lab.arc("create", "small")
    keys = [server.new_key("--owner", did), server.new_key("--computer", "small")]
    routes = [f"{method.upper()} {path}" for path, method in OF_A_SANDBOX]
    routes += ["DELETE /sandboxes/{id}", f"DELETE /templates/{taken}"]
    assert len(routes) >= 11
    for key in keys:
        for route in routes:
            body = {"timeout": 0} if route.endswith("timeout") else {}
            answer = server.call(route.format(id=box.sandbox_id), {"x-api-key": key}, json=body)
            assert (answer.status_code, answer.json()["code"]) == (404, 404), route
        for route in ("GET /sandboxes", "GET /v2/sandboxes", "GET /snapshots"):
            assert server.call(route, {"x-api-key": key}).json() == []
        for template in ("base", taken):
            with pytest.raises(SandboxException, match="404"):
                Sandbox.create(template, api_key=key)
    assert box.is_running() and Sandbox.delete_snapshot(taken)


def test_a_token_opens_its_own_sandbox_alone(box, server):
    assert len(SANDBOX_API) >= 20
    with Sandbox.create() as other:
        borrowed = {**server.ticket(other), "e2b-sandbox-id": box.sandbox_id}
        for route in SANDBOX_API:
            assert server.call(route, borrowed, json={}).status_code == 401, route
    assert server.call("GET /health", {"e2b-sandbox-id": box.sandbox_id}).status_code == 401
    token = server.ticket(box)["x-access-token"]
    assert server.call("GET /v2/sandboxes", {"x-api-key": token}).status_code == 401


def test_a_token_dies_with_its_key(box, server, lab):
    key = server.new_key()
    theirs = Sandbox.connect(box.sandbox_id, api_key=key)
    process = theirs.commands.run("sleep 600", background=True)
    lab.arc("token", "rm", server.call("GET /v1/key", {"x-api-key": key}).json()["id"])
    with pytest.raises(SandboxUnreachableException):
        process.wait()
    for call in (theirs.commands.list, theirs.get_info):
        with pytest.raises(AuthenticationException):
            call()
    assert [one.pid for one in box.commands.list()] == [process.pid]


def test_a_key_that_only_reads_gets_no_token(box, server):
    key = server.new_key("--scope", "read")
    shown = server.call(f"GET /sandboxes/{box.sandbox_id}", {"x-api-key": key})
    assert shown.status_code == 200 and "Token" not in shown.text
    for call in (Sandbox.connect, Sandbox.kill, Sandbox.pause):
        with pytest.raises(SandboxException, match="403"):
            call(box.sandbox_id, api_key=key)


def test_a_session_that_e2b_did_not_make_is_no_sandbox(box, lab):
    lab.arc("run", "base", "--", "touch", "precious")
    assert not Sandbox.kill("base-main") and not Sandbox.kill(f"base-..%2F{session(box)}")
    assert lab.arc("run", "base", "--", "ls") == "precious\n"


def test_what_arc_cannot_honour_is_refused(box, lab):
    for options in [
        {"network": {"allow_out": ["example.invalid"]}},
        {"network": {"allow_public_traffic": True}},
        {"memory_mb": 512},
        {"volume_mounts": {"/data": "data"}},
    ]:
        with pytest.raises(SandboxException, match="400: arc does not support the option"):
            Sandbox.create(**options)
    for call in (box.get_metrics, lambda: box.update_network({"allow_internet_access": True})):
        with pytest.raises(SandboxException, match="400: arc does not support"):
            call()
    with pytest.raises(SandboxException, match="no memory"):
        box.create_snapshot(mode="full")

    lab.arc("create", "online")
    assert Sandbox.create("online", allow_internet_access=False).kill()
    lab.arc("mount", "online", "/api", "https://example.invalid")
    for options in [{"allow_internet_access": False}, {"network": {"deny_out": ["0.0.0.0/0"]}}]:
        with pytest.raises(SandboxException, match="cannot close online's mount /api"):
            Sandbox.create("online", **options)


def test_older_sdks_find_their_routes(server):
    key = {"x-api-key": server.key}
    wish = {"templateID": "base", "secure": False, "allow_internet_access": True, "mcp": None}
    made = server.call("POST /sandboxes", key, json=wish).json()["sandboxID"]
    assert made in server.call("GET /sandboxes", key).text
    steps = ["connect", "resume", "pause", "resume", "pause", "connect"]
    answers = [server.call(f"POST /sandboxes/{made}/{step}", key).status_code for step in steps]
    assert answers == [200, 409, 204, 201, 204, 201]
    assert Sandbox.kill(made)


def test_bad_input_gets_a_reason(box, server):
    key, ticket = {"x-api-key": server.key}, server.ticket(box)
    base, packed = {"templateID": "base"}, {**ticket, "content-encoding": "gzip"}
    form = {**ticket, "content-type": "multipart/form-data; boundary=b"}
    for route, headers, more in [
        ("POST /v2/sandboxes", key, {"content": b"{"}),
        ("POST /v2/sandboxes", key, {"json": {**base, "timeout": -1}}),
        ("POST /v2/sandboxes", key, {"json": {**base, "envVars": {"A=B": ""}}}),
        ("POST /v2/sandboxes", key, {"json": {**base, "metadata": {"a": "b" * 40000}}}),
        ("GET /v2/sandboxes?limit=0", key, {}),
        ("GET /v2/sandboxes?state=odd", key, {}),
        (f"POST /sandboxes/{box.sandbox_id}/fork", key, {"json": {"count": 21}}),
        ("POST /filesystem.Filesystem/Stat", ticket, {"json": {"path": "a" * 5000}}),
        ("POST /process.Process/SendSignal", ticket, {"json": {"process": {"pid": 1}}}),
        ("POST /files", ticket, {"content": b"no path"}),
        ("POST /files?path=f", packed, {"content": b"not gzip"}),
        ("POST /files?path=f", packed, {"content": gzip.compress(b"cut short")[:-4]}),
        ("POST /files?path=f", form, {"content": b"--b\r\n\r\nnever closed"}),
        ("GET /health", {**ticket, "e2b-sandbox-port": "80"}, {}),
    ]:
        answer = server.call(route, headers, **more)
        assert answer.status_code == 400 and answer.json()["message"], (route, answer.text)

    nul = envelope({"process": {"cmd": "a\0"}})
    for body in (b"", b"\0\xff\xff\xff\xff", b"\1\0\0\0\0", nul[:-1], nul):
        answer = server.call("POST /process.Process/Start", ticket | STREAM, content=body)
        assert json.loads(answer.content[5:])["error"]["code"] == "invalid_argument"
