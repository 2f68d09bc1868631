"""Stands in for a kubelet: runs the one container of each pod as a process on this machine.

A pod gets the folder `pods/NAME`, with its volumes, its `log`, its `address` on loopback, and a
count of its `starts`. A file `kill` there ends it as a failing machine would, and after a file
`vanish` nothing more is heard of it. It has no image and no security context, so it shows nothing
about those.
"""

import base64
import contextlib
import json
import os
import random
import shutil
import signal
import ssl
import subprocess
import sys
import time
import urllib.error
import urllib.request
from pathlib import Path
from typing import Any

CONFIG = json.loads(Path("kubeconfig").read_text())
CLUSTER = CONFIG["clusters"][0]["cluster"]
TRUST = ssl.create_default_context(cafile=CLUSTER["certificate-authority"])


def ask(method: str, path: str, body: object = None) -> Any:
    kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
    request = urllib.request.Request(
        f"{CLUSTER['server']}/api/v1/namespaces/arc/{path}",
        json.dumps(body).encode() if body else None,
        {"authorization": "Bearer made-up", "content-type": kind},
        method=method,
    )
    with urllib.request.urlopen(request, context=TRUST) as answer:
        return json.load(answer)


def secret(name: str) -> dict[str, str]:
    data = ask("GET", f"secrets/{name}")["data"]
    return {key: base64.b64decode(value).decode() for key, value in data.items()}


class Pod:
    def __init__(self, pod: Any) -> None:
        self.name, self.spec = pod["metadata"]["name"], pod["spec"]
        self.folder = Path("pods", self.name).absolute()
        self.folder.mkdir(parents=True, exist_ok=True)
        self.address = ".".join(["127", *(str(random.randint(1, 254)) for _ in range(3))])
        (self.folder / "address").write_text(self.address)
        for volume in self.spec["volumes"]:
            self.fill(volume)
        ask(
            "POST",
            f"pods/{self.name}/binding",
            {"metadata": {"name": self.name}, "target": {"name": "here"}},
        )
        self.process, self.is_told, self.has_ended = self.start(), False, False
        self.is_silent = False
        self.report({"phase": "Running", "podIP": self.address})

    def fill(self, volume: Any) -> None:
        folder = self.folder / volume["name"]
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        files = secret(volume["secret"]["secretName"]) if "secret" in volume else {}
        if "configMap" in volume:
            files = ask("GET", f"configmaps/{volume['configMap']['name']}")["data"]
        for name, text in files.items():
            (folder / name).write_text(text)

    def start(self) -> subprocess.Popen[bytes]:
        (container,) = self.spec["containers"]
        places = {
            it["mountPath"]: str(self.folder / it["name"]) for it in container["volumeMounts"]
        }
        del places["/tmp"]

        def local(text: str) -> str:
            for inside, outside in places.items():
                text = text.replace(inside, outside)
            return text.replace("$(POD_IP)", self.address)

        env = {it["name"]: local(it.get("value", self.address)) for it in container["env"]}
        env |= secret(container["envFrom"][0]["secretRef"]["name"]) | {"PATH": os.environ["PATH"]}
        if self.spec.get("automountServiceAccountToken", True):
            account = f"serviceaccounts/{self.spec['serviceAccountName']}/token"
            token = ask("POST", account, {"spec": {}})["status"]["token"]
            own = self.folder / "kubeconfig"
            own.write_text(
                json.dumps(CONFIG | {"users": [{"name": "test", "user": {"token": token}}]})
            )
            env["KUBECONFIG"] = str(own)
        starts = self.folder / "starts"
        starts.write_text(str(int(starts.read_text()) + 1 if starts.exists() else 1))
        with (self.folder / "log").open("a") as log:
            command = [local(word) for word in container["command"] + container["args"]]
            return subprocess.Popen(command, env=env, stdout=log, stderr=log)

    def kill(self) -> None:
        """Ends it, and the keepers that it has started."""
        self.process.kill()
        self.process.wait()
        for command in Path("/proc").glob("[0-9]*/cmdline"):
            with contextlib.suppress(OSError):
                if command.read_bytes().startswith(f"arc\0--keeper\0{self.folder}/".encode()):
                    os.kill(int(command.parent.name), signal.SIGKILL)

    def report(self, status: object) -> None:
        ask("PATCH", f"pods/{self.name}/status", {"status": status})

    def tend(self, is_deleted: bool) -> None:
        if (self.folder / "vanish").exists():
            (self.folder / "vanish").unlink()
            self.is_silent = True
            self.kill()
        if self.is_silent:
            return
        if (self.folder / "kill").exists():
            (self.folder / "kill").unlink()
            self.kill()
        code = self.process.poll()
        if code is None:
            if is_deleted and not self.is_told:
                self.is_told = True
                self.process.terminate()
        elif self.spec["restartPolicy"] == "Always" and not is_deleted:
            self.process = self.start()
        elif not self.has_ended:
            self.has_ended = True
            self.kill()
            self.report(
                {"phase": "Failed" if code else "Succeeded", "message": f"its status was {code}"}
            )
        elif is_deleted:
            ask("DELETE", f"pods/{self.name}", {"gracePeriodSeconds": 0})


def main() -> None:
    pods: dict[str, Pod] = {}
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    try:
        while True:
            time.sleep(0.2)
            for pod in ask("GET", "pods")["items"]:
                uid = pod["metadata"]["uid"]
                try:
                    if uid not in pods:
                        pods[uid] = Pod(pod)
                    pods[uid].tend("deletionTimestamp" in pod["metadata"])
                except urllib.error.HTTPError as error:
                    print(error, error.read(), flush=True)
    finally:
        for running in pods.values():
            running.kill()


main()
