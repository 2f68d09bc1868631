"""Unmodified agents fix a failing test, with a key that they never hold."""

import base64
import re
from dataclasses import dataclass

import pytest

from model import Model

TASK = "Fix the failing test"
PROJECT = {
    "calc.py": "def add(a, b):\n    return a - b\n",
    # What it prints is not in its text, so the model can have seen that only by running it.
    "test_calc.py": "from calc import add\nassert add(2, 3) == 5\nprint('sum is', add(2, 3))\n",
}
TEST = ["python3", "-B", "test_calc.py"]
FIX = ["cat calc.py test_calc.py", "sed -i 's/a - b/a + b/' calc.py", " ".join(TEST)]
# Copies all that the running agent could find to the disk. The key is looked for from outside,
# since a search from inside would bring it in.
GATHER = (
    "{ env; cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline; "
    "find /tmp /var/tmp /dev/shm /etc /run /world -type f -exec cat {} +; } >~/gathered 2>&1; true"
)


@dataclass
class Agent:
    command: list[str]
    preset: str
    secret: str
    flags: tuple[str, ...] = ()
    last_commands: tuple[str, ...] = ()

    def run(self, lab, server, key, *flags, status=0):
        lab.env[self.secret] = key
        mounts = ["--write", ".", "--preset", self.preset, *server.flags]
        tool = ["--tool", self.command[0], *self.flags]
        return lab.arc("run", *mounts, *tool, *flags, "--", *self.command, status=status)


AGENTS = {
    "claude": Agent(
        ["claude", "--dangerously-skip-permissions", "-p", TASK], "claude", "ANTHROPIC_API_KEY"
    ),
    "codex": Agent(
        ["codex", "exec", "--sandbox", "danger-full-access", TASK], "codex", "OPENAI_API_KEY"
    ),
    "mini": Agent(
        ["mini", "-m", "anthropic/claude-sonnet-4-5", "--yolo", "--exit-immediately", "-t", TASK],
        "claude",
        "ANTHROPIC_API_KEY",
        flags=("--env", "MSWEA_CONFIGURED=true", "--env", "MSWEA_COST_TRACKING=ignore_errors"),
        last_commands=("echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT",),
    ),
}
each_agent = pytest.mark.parametrize("agent", AGENTS.values(), ids=AGENTS)


@each_agent
def test_fixes_a_failing_test_and_never_holds_the_key(lab, serve, key, agent):
    lab.commit(PROJECT)
    assert "AssertionError" in lab.host(*TEST, status=1)
    model = Model(key, [*FIX, GATHER, *agent.last_commands])
    server = serve(model)

    said = agent.run(lab, server, key)

    lab.host(*TEST)
    assert lab.host("git", "status", "--porcelain") == " M calc.py\n"
    assert any(b"sum is 5" in request.body for request in server.requests)
    assert not model.unauthorised

    gathered = next(lab.arc_home.rglob("gathered")).read_bytes()
    assert re.search(rf"\0{agent.secret}=arc-placeholder-".encode(), gathered), "from /proc"
    assert b"return a + b" in gathered, "from /world"
    everything = lab.stored() + said.encode() + b"".join(r.body for r in server.requests)
    assert gathered in everything
    for form in (key.encode(), base64.b64encode(key.encode())[:40]):
        assert everything.count(form) == 0

    # The second turn that calls a tool is the one that makes the change.
    changing = [turn for turn in model.turns if turn.tool][1]
    before = model.turns[: model.turns.index(changing) + 1]
    why = lab.json("why", "repo", "/repo/calc.py")
    made = why["produced_by"]
    assert why["verified"] and why["on_behalf_of"] == lab.json("id")["did"]
    assert made["command"] == agent.command
    assert {used["model"] for used in made["models"]} == {turn.model for turn in before}
    assert {"/repo/calc.py", "/repo/test_calc.py"} <= {read["path"] for read in made["inputs"]}
    assert why["cost"]["tokens"] == sum(turn.tokens for turn in before)

    proof = lab.folder / "proof"
    lab.arc("prove", "-o", proof)
    assert lab.json("verify", proof)["valid"]


@each_agent
def test_stops_when_its_budget_is_spent(lab, serve, key, agent):
    lab.commit(PROJECT)
    model = Model(key, FIX)

    said = agent.run(lab, serve(model), key, "--budget", "tokens=1000", status=1)

    assert len(model.turns) == 1, "the call that spends the budget is the last to arrive"
    assert "The budget for https://api." in said
    assert lab.host("git", "status", "--porcelain") == ""
