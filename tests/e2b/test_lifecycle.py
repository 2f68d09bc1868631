import os
from pathlib import Path

import pytest
from e2b import (
    Sandbox,
    SandboxException,
    SandboxNotFoundException,
    SandboxNotRunningException,
    SandboxQuery,
    SandboxState,
)
from lab import ROOT, need
from serving import eventually, session

ECHO = "while read line; do echo got $line; done"


def state(box) -> str:
    try:
        return box.get_info().state.value
    except SandboxNotFoundException:
        return "gone"


def assert_echoes(box, pid):
    process = box.commands.connect(pid)
    process.send_stdin("it\n")
    assert next(iter(process))[0] == "got it\n"
    process.disconnect()


def test_a_sandbox_is_a_session_until_it_is_killed(lab):
    box, other = Sandbox.create(metadata={"a": "b"}, timeout=100), Sandbox.create()
    box.files.write("mine", "")
    assert box.is_running() and not other.files.exists("mine")
    assert lab.arc("run", "base", "--session", session(box), "--", "ls") == "mine\n"
    assert box.get_host(80).endswith(".invalid")

    info = box.get_info()
    assert (info.template_id, info.metadata) == ("base", {"a": "b"})
    assert (info.end_at - info.started_at).seconds == 100
    assert Sandbox.connect(box.sandbox_id, timeout=1).get_info().end_at == info.end_at
    box.set_timeout(1000)
    assert (box.get_info().end_at - info.started_at).seconds >= 1000

    assert box.kill() and not box.kill() and not box.is_running()
    with pytest.raises(SandboxNotRunningException):
        box.commands.run("true")
    with pytest.raises(SandboxNotRunningException):
        box.files.read("mine")
    with pytest.raises(SandboxNotFoundException):
        box.connect()
    assert not (lab.arc_home / "computers/base/sessions" / session(box)).exists()
    assert other.kill()


def test_lists_are_filtered_and_paged():
    odd = {"a b&c=%41+": "ü &=%41+"}
    made = [Sandbox.create(metadata={**odd, "n": str(n)}) for n in range(3)]
    ids = [box.sandbox_id for box in made]
    made[1].pause()

    def pages(order=None, **query):
        paginator = Sandbox.list(SandboxQuery(**query), limit=2, order=order)
        while paginator.has_next:
            yield [ids.index(one.sandbox_id) for one in paginator.next_items()]

    assert list(pages(metadata=odd)) == [[2, 1], [0]]
    assert list(pages("asc", metadata=odd)) == [[0, 1], [2]]
    assert list(pages(metadata={**odd, "n": "2"})) == [[2]]
    assert list(pages(metadata=odd, state=[SandboxState.PAUSED])) == [[1]]
    assert list(pages(metadata=odd, template="another")) == [[]]
    assert list(pages(started_after=made[2].get_info().started_at)) == [[2]]
    assert all(box.kill() for box in made)


def test_a_pause_keeps_processes_unless_told_otherwise(box, lab):
    process = box.commands.run(ECHO, background=True, stdin=True)
    box.files.write("kept", "text")
    assert box.pause() and not box.pause()
    assert state(box) == "paused" and not box.is_running()
    assert session(box) in lab.arc("log", "base", "--json", "--action", "sandbox.pause")
    with pytest.raises(SandboxNotRunningException):
        box.commands.run("true")

    again = Sandbox.connect(box.sandbox_id)
    assert state(box) == "running"
    assert_echoes(again, process.pid)

    box.pause(mode="filesystem")
    assert box.connect().commands.list() == [] and box.files.read("kept") == "text"


def test_forks_and_snapshots_start_from_its_disk(lab):
    with Sandbox.create(envs={"A": "a"}) as box:
        box.files.write("f", "parent")
        one, two = box.fork(count=2)
        one.files.write("f", "one")
        assert [it.commands.run("cat f; echo $A").stdout for it in (box, one, two)] == [
            "parenta\n",
            "onea\n",
            "parenta\n",
        ]
        assert lab.json("snapshots", "base") == []
        taken = one.create_snapshot()
        assert one.list_snapshots().next_items() == [taken]
        assert two.list_snapshots().next_items() == []
        assert one.kill() and two.kill()
    with Sandbox.create(taken.snapshot_id) as box:
        assert box.files.read("f") == "one"
    assert Sandbox.delete_snapshot(taken.snapshot_id)
    assert not Sandbox.delete_snapshot(taken.snapshot_id)
    with pytest.raises(SandboxException, match="is a computer"):
        Sandbox.delete_snapshot("base")


def test_a_template_gives_its_settings_and_its_default_snapshot(lab):
    lab.arc("create", "my-template", "--env", "A=a")
    lab.arc("run", "my-template", "--", "touch", "prepared")
    lab.arc("snapshot", "my-template", "default")
    with Sandbox.create("my-template") as box:
        assert box.commands.run("ls; echo $A").stdout == "prepared\na\n"
    for name in ("missing", "my-template:missing", "../base"):
        with pytest.raises(SandboxException, match="404"):
            Sandbox.create(name)


def test_a_request_that_is_repeated_makes_one_sandbox():
    with Sandbox.create(idempotency_key="once") as box:
        assert Sandbox.create(idempotency_key="once").sandbox_id == box.sandbox_id


def test_a_timeout_can_pause_and_a_request_resume():
    with Sandbox.create(timeout=0, lifecycle={"on_timeout": "pause", "auto_resume": True}) as box:
        eventually(lambda: state(box) == "paused")
        assert box.commands.run("echo up").stdout == "up\n" and state(box) == "running"
        box.pause()
        box.set_paused_retention(0)
        eventually(lambda: state(box) == "gone")


def test_processes_and_timeouts_outlive_the_server(box, server):
    process = box.commands.run(ECHO, background=True, stdin=True)
    doomed = Sandbox.create()
    doomed.set_timeout(2)
    server.kill()
    server.start()
    assert_echoes(box, process.pid)
    eventually(lambda: state(doomed) == "gone")


def test_a_virtual_machine_pauses_to_the_disk(lab):
    need("qemu-system-x86_64")
    kernel = ROOT / "target/tools/vm/kernel"
    if not kernel.exists():
        (pytest.fail if os.environ["CI"] else pytest.skip)("NOT TESTED: no kernel to boot")
    lab.host("cp", "-r", kernel, lab.arc_home)
    lab.arc("create", "machine", "--backend", "qemu", "--accel", "tcg")
    with Sandbox.create("machine", request_timeout=180) as box:
        box.files.write("echo.sh", ECHO)
        process = box.commands.run("exec sh ~/echo.sh", background=True, stdin=True, timeout=0)
        box.pause()
        assert session(box) in lab.arc("log", "machine", "--json", "--action", "sandbox.hibernate")
        assert_echoes(box.connect(), process.pid)


def test_the_javascript_sdk(server, lab):
    if lab.host(need("node"), "-p", "process.features.require_module") != "true\n":
        (pytest.fail if os.environ["CI"] else pytest.skip)("NOT TESTED: it needs Node.js 20.19")
    script = (Path(__file__).parent / "client.mjs").read_text()
    variables = [f"{name}={value}" for name, value in server.variables.items()]
    node = ["env", "-C", ROOT / "target/tools/e2b", *variables, "node", "--input-type=module"]
    assert lab.host(*node, stdin=script) == "done\n"
