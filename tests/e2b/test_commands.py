import asyncio
import hashlib
import os

import pytest
from e2b import (
    AsyncSandbox,
    CommandExitException,
    InvalidArgumentException,
    NotFoundException,
    PtySize,
    Sandbox,
    SandboxNotRunningException,
    TimeoutException,
)
from serving import eventually


def read_until(events, wanted: bytes) -> None:
    seen = b""
    for out, _, pty in events:
        seen += pty or (out or "").encode()
        if wanted in seen:
            return
    pytest.fail(f"{wanted} is not in {seen}")


def test_a_command_has_e2bs_user_and_its_variables():
    with Sandbox.create(envs={"A": "sandbox", "B": "sandbox"}) as box:
        said = box.commands.run("whoami; pwd; echo ~ ~user $A $B", envs={"B": "command"}).stdout
        assert said == "user\n/home/user\n/home/user /home/user sandbox command\n"
        assert box.commands.run("pwd", cwd="/tmp", user="user").stdout == "/tmp\n"


def test_a_failure_raises_with_its_output(box):
    with pytest.raises(CommandExitException) as raised:
        box.commands.run("echo out; echo err >&2; exit 3")
    failure = raised.value
    assert (failure.exit_code, failure.stdout, failure.stderr) == (3, "out\n", "err\n")
    with pytest.raises(InvalidArgumentException, match="nowhere"):
        box.commands.run("true", cwd="/nowhere")
    with pytest.raises(InvalidArgumentException, match="missing"):
        box.commands.run("true", shell=["/missing"])
    with pytest.raises(InvalidArgumentException, match="only user is user"):
        box.commands.run("true", user="root")


def test_output_arrives_while_the_command_runs(box):
    seen = []

    def on_stdout(text):
        seen.append(text)
        box.files.write("go", "")

    box.commands.run("echo one; until [ -e go ]; do sleep .02; done; echo two", on_stdout=on_stdout)
    assert seen == ["one\n", "two\n"]


def test_every_byte_goes_in_and_out(box):
    data = os.urandom(3 << 20)
    process = box.commands.run("sha256sum; seq 400000", background=True, stdin=True)
    process.send_stdin(data)
    box.commands.stream_input(process.pid, [data[:10], data[10:]])
    process.close_stdin()
    digest, *numbers = process.wait().stdout.splitlines()
    assert digest.split()[0] == hashlib.sha256(data * 2).hexdigest()
    assert numbers == [str(number + 1) for number in range(400000)]


def test_input_is_closed_unless_asked_for(box):
    assert box.commands.run("cat; echo done").stdout == "done\n"
    process = box.commands.run("sleep 600", background=True)
    with pytest.raises(InvalidArgumentException, match="input is closed"):
        process.send_stdin("lost")


def test_a_background_command_is_listed_joined_and_killed(box):
    script = "echo $$; while read line; do echo got $line; done"
    first = box.commands.run(script, background=True, stdin=True)
    read_until(iter(first), f"{first.pid}\n".encode())
    first.disconnect()
    assert [(one.pid, one.args[-1]) for one in box.commands.list()] == [(first.pid, script)]

    followers = [iter(box.commands.connect(first.pid)) for _ in range(2)]
    box.commands.send_stdin(first.pid, "it\n")
    assert [next(events)[0] for events in followers] == ["got it\n"] * 2

    last = box.commands.connect(first.pid)
    assert box.commands.kill(first.pid)
    with pytest.raises(CommandExitException, match="137"):
        last.wait()
    assert not box.commands.list() and not box.commands.kill(first.pid)
    with pytest.raises(NotFoundException):
        box.commands.connect(first.pid)


def test_input_reaches_a_command_that_nobody_follows(box):
    process = box.commands.run("cat >got; mv got all", background=True, stdin=True)
    process.disconnect()
    for number in range(20):
        box.commands.send_stdin(process.pid, f"{number},")
    box.commands.close_stdin(process.pid)
    eventually(lambda: box.files.exists("all"))
    assert box.files.read("all") == "".join(f"{number}," for number in range(20))


def test_a_command_ends_at_its_timeout(box):
    with pytest.raises(TimeoutException):
        box.commands.run("sleep 600", timeout=0.5)
    eventually(lambda: not box.commands.list())


def test_a_kill_ends_those_who_wait(box):
    process = box.commands.run("sleep 600", background=True)
    box.kill()
    with pytest.raises(SandboxNotRunningException):
        process.wait()


def test_a_terminal(box):
    terminal = box.pty.create(PtySize(rows=24, cols=80), envs={"WORD": "here"})
    events = iter(terminal)
    box.pty.send_stdin(terminal.pid, b"echo $WORD $(stty size) >&2\n")
    read_until(events, b"here 24 80")
    box.pty.resize(terminal.pid, PtySize(rows=30, cols=100))
    box.pty.send_stdin(terminal.pid, b"sh -c 'stty size; exec sleep 600'\n")
    read_until(events, b"30 100")
    terminal.disconnect()

    again = box.pty.connect(terminal.pid)
    events = iter(again)
    box.pty.send_stdin(terminal.pid, b"\x03")
    read_until(events, b"$ ")
    box.pty.send_stdin(terminal.pid, b"exit 7\n")
    with pytest.raises(CommandExitException) as raised:
        again.wait()
    assert raised.value.exit_code == 7


def test_the_async_client():
    async def use():
        async with await AsyncSandbox.create() as box:
            changes = asyncio.Queue()
            watch = await box.files.watch_dir("~", changes.put_nowait)
            runs = await asyncio.gather(*(box.commands.run(f"echo {n} | tee f") for n in range(8)))
            assert [run.stdout for run in runs] == [f"{n}\n" for n in range(8)]
            change = await asyncio.wait_for(changes.get(), 60)
            assert (change.name, change.type.value) == ("f", "create")
            await watch.stop()

    asyncio.run(use())
