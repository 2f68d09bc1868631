"""A terminal to type at and read from, in a tmux server of its own."""

import shlex
import time

from lab import PATIENCE, Lab, need


class Terminal:
    def __init__(self, lab: Lab, *words: str) -> None:
        self.lab = lab
        self.tmux = (need("tmux"), "-S", lab.folder / "tmux", "-f", "/dev/null")
        # The shell stays, so that a failure's last screen can be read.
        command = f"{shlex.join([str(lab.binary), *words])}; echo arc ended with $?; cat"
        lab.host(*self.tmux, "new-session", "-d", "-x", "120", "-y", "50", "sh", "-c", command)

    def __enter__(self) -> "Terminal":
        return self

    def __exit__(self, *_: object) -> None:
        self.lab.host(*self.tmux, "kill-server")

    def screen(self) -> str:
        return self.lab.host(*self.tmux, "capture-pane", "-p")

    def wait_for(self, text: str, pressing: str | None = None) -> None:
        """Waits until `text` shows, and presses a key whenever the screen has come to rest.

        A dialog of Claude Code's takes back what is chosen in its first moments.
        """
        deadline = time.monotonic() + PATIENCE
        last, looks = "", 0
        while text not in (screen := self.screen()):
            waiting = time.monotonic() < deadline and "arc ended" not in screen
            assert waiting, f"no {text!r} on:\n{screen}"
            # Only the words count, as Codex's logo never stops turning.
            words = "".join(filter(str.isalpha, screen))
            last, looks = words, looks + 1 if words == last else 0
            if pressing and looks % 50 == 10:
                self.lab.host(*self.tmux, "send-keys", pressing)
            time.sleep(0.1)
