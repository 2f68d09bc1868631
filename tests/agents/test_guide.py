"""The first minute on a terminal, and the examples, as docs/agents.md gives them."""

import re
import shutil

from lab import ROOT
from model import LAST_WORDS, Model
from terminal import Terminal


def apply(lab, example, server):
    """Applies an example, with each of its hosts and its presets' hosts sent to `server`."""
    flags = zip(server.flags[::2], server.flags[1::2], strict=True)
    keys = "".join(f'{flag[2:]} = "{value}"\n' for flag, value in flags)
    shutil.copytree(ROOT / "examples" / example, lab.repo, dirs_exist_ok=True)
    presets = shutil.copytree(ROOT / "arc/owner/presets", lab.folder / "home/.config/arc/presets")
    for file in [lab.repo / "arc.toml", *presets.iterdir()]:
        text, count = re.subn(r'(?m)^source = "http.*\n', rf"\g<0>{keys}", file.read_text())
        assert count == len(re.findall(r"source\s*=\s*.http", text))
        file.write_text(text)
    lab.arc("apply", "--yes")


def test_claude_code_starts_on_a_terminal(lab, serve, key):
    lab.env["ANTHROPIC_API_KEY"] = key
    model = Model(key)
    flags = ["--write", ".", "--preset", "claude", *serve(model).flags]
    with Terminal(lab, "run", *flags, "--", "claude", "Hello") as terminal:
        terminal.wait_for("Choose the text style")
        terminal.wait_for("Do you want to use this API key?", pressing="Enter")
        terminal.wait_for("❯ Yes", pressing="Up")
        terminal.wait_for("Security notes", pressing="Enter")
        terminal.wait_for("Trust this folder?", pressing="Enter")
        terminal.wait_for("❯ Yes", pressing="Down")
        terminal.wait_for(LAST_WORDS, pressing="Enter")
        assert "failed to load" not in terminal.screen()
    assert not model.unauthorised


def test_the_claude_code_example(lab, serve, key):
    apply(lab, "claude-code", serve(Model(key)))
    lab.arc("secret", "set", "ANTHROPIC_API_KEY", stdin=key)
    assert LAST_WORDS in lab.arc("run", "--", "claude", "-p", "Hello")
    with Terminal(lab, "run") as terminal:
        terminal.wait_for("Choose the text style")
    lab.arc("stop")
    assert lab.stored().count(key.encode()) == 0


def test_the_codex_example_on_a_terminal(lab, serve, key):
    lab.commit({"README": ""})
    model = Model(key)
    apply(lab, "codex", serve(model))
    lab.arc("secret", "set", "OPENAI_API_KEY", stdin=key)
    with Terminal(lab, "run") as terminal:
        terminal.wait_for("Trust this folder?")
        terminal.wait_for("Ask Codex", pressing="Enter")
        terminal.wait_for("Greetings", pressing="Greetings")
        terminal.wait_for(LAST_WORDS, pressing="Enter")
    lab.arc("stop")
    assert not model.unauthorised
    assert lab.stored().count(key.encode()) == 0


def test_the_local_model_example(lab, serve):
    model = Model(key=None)
    apply(lab, "local-model", serve(model, tls=False))
    said = lab.arc("run")
    [entry] = lab.entries("net.request")
    assert said == f"{LAST_WORDS}\n{entry['cost']['tokens']} tokens\n"
