"""A user with an empty home, a cleared environment, and a project to run arc in."""

import json
import os
import shutil
import subprocess
from pathlib import Path
from typing import Any

import pytest

ROOT = Path(__file__).resolve().parents[2]
TOOLS = ROOT / "target/tools/agents"
VENV = TOOLS / "venv"
PATIENCE = 180


def need(program: str) -> Path:
    """The host's `program`. Without it the test is skipped, or in CI fails."""
    found = shutil.which(program)
    if not found:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"NOT TESTED: no {program} on PATH")
    return Path(str(found))


class Lab:
    def __init__(self, arc: Path, folder: Path) -> None:
        self.binary = arc
        self.folder = folder
        self.repo = folder / "repo"
        self.arc_home = folder / "arc"
        # Links to chosen programs, so that no agent of the machine's own is ever on PATH.
        self.bin = folder / "bin"
        for made in (self.repo, self.bin, folder / "home"):
            made.mkdir()
        for program in ("node", "npm"):
            (self.bin / program).symlink_to(need(program).resolve())
        path = [TOOLS / "node/node_modules/.bin", VENV / "bin", self.bin, "/usr/bin", "/bin"]
        self.env = {
            "PATH": ":".join(map(str, path)),
            "HOME": str(folder / "home"),
            "ARC_HOME": str(self.arc_home),
            "LANG": "C.UTF-8",
        }

    def host(self, *words: str | Path, stdin: str = "", status: int | None = 0) -> str:
        """Runs a program in the project. Its errors are in the result unless it must succeed."""
        done = subprocess.run(
            words,
            cwd=self.repo,
            env=self.env,
            input=stdin,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=PATIENCE,
        )
        said = done.stdout + done.stderr
        assert status in (None, done.returncode), f"{words} gave {done.returncode}:\n{said[-4000:]}"
        return done.stdout if status == 0 else said

    def arc(self, *words: str | Path, stdin: str = "", status: int | None = 0) -> str:
        return self.host(self.binary, *words, stdin=stdin, status=status)

    def json(self, *words: str | Path) -> Any:
        return json.loads(self.arc(*words, "--json"))

    def entries(self, action: str, outcome: str = "ok") -> list[dict[str, Any]]:
        lines = self.arc("log", "--json", "--action", action, "--outcome", outcome).splitlines()
        return [json.loads(line) for line in lines]

    def commit(self, files: dict[str, str]) -> None:
        """Makes the project a git repository that holds `files`."""
        for name, text in files.items():
            (self.repo / name).write_text(text)
        self.host("git", "init", "--quiet", "--initial-branch=main")
        self.host("git", "add", ".")
        self.host("git", "-c", "user.name=a", "-c", "user.email=a@a.test", "commit", "-m", "Begin")

    def stored(self) -> bytes:
        """All that arc keeps, with the computer's disk, and all of the project."""
        paths = [*self.arc_home.rglob("*"), *self.repo.rglob("*")]
        return b"".join(p.read_bytes() for p in paths if p.is_file() and not p.is_symlink())
