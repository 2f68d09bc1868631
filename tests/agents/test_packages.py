"""git, package managers and runtimes work through their presets with no set-up."""

import os
from pathlib import Path

import pytest

import hosting
from lab import need


def shell(lab, preset, server, script, *flags, status=0):
    flags = ["--preset", preset, *server.flags, *flags]
    return lab.arc("run", *flags, "--", "sh", "-ec", script, status=status)


@pytest.fixture
def github(lab, serve, key):
    lab.commit({"README": "hello from a clone\n"})
    lab.host("git", "clone", "--bare", ".", lab.folder / "hosted/someone/project.git")
    return serve(hosting.GitHost(lab.folder / "hosted", key))


@pytest.mark.parametrize(
    "remote", ["https://github.com/", "git@github.com:", "ssh://git@github.com/"]
)
def test_git_clones_and_pushes(lab, github, key, remote):
    lab.env["GITHUB_TOKEN"] = key
    # Past 1 MiB, git sends its pack in chunks.
    script = f"""
        git clone -q {remote}someone/project.git; cd project
        head -c 3000000 /dev/urandom >large; git add large; git commit -qm More; git push -q
        git rev-parse HEAD"""
    pushed = shell(lab, "github", github, script)

    hosted = lab.folder / "hosted/someone/project.git"
    assert lab.host("git", "-C", hosted, "rev-parse", "main") == pushed
    assert lab.stored().count(key.encode()) == 0


def test_without_a_token_git_clones_but_cannot_push(lab, github):
    script = "git clone -q https://github.com/someone/project.git; cd project; cat README; git push"
    said = shell(lab, "github", github, script, status=128)
    assert "hello from a clone" in said and "could not read Username" in said


def test_pip_installs(lab, serve):
    script = "python3 -m venv env; env/bin/pip install -q greeting; env/bin/python -m greeting"
    said = shell(lab, "pypi", serve(hosting.pypi()), script, "--tool", "python")
    assert said == "hello from a wheel\n"


def test_npm_installs_a_scoped_package(lab, serve):
    script = "npm install --silent @made-up/greeting; node -e 'require(`@made-up/greeting`)'"
    said = shell(lab, "npm", serve(hosting.npm()), script, "--tool", "node")
    assert said == "hello from a tarball\n"
    assert not lab.entries("net.request", "denied")


def test_cargo_fetches(lab, serve):
    lab.env["PATH"] += f":{need('cargo').parent}"
    lab.env["RUSTUP_HOME"] = os.environ.get("RUSTUP_HOME", str(Path.home() / ".rustup"))
    script = """
        cargo new -q app; cd app; echo 'greeting = "1"' >>Cargo.toml; cargo fetch
        ls ~/.cargo/registry/cache/*"""
    said = shell(lab, "cargo", serve(hosting.crates()), script, "--tool", "rust")
    assert said == "greeting-1.0.0.crate\n"


@pytest.mark.parametrize(
    "script",
    [
        "curl -fsS $URL",
        "node -e 'fetch(process.env.URL).then((reply) => reply.text()).then(console.log)'",
    ],
    ids=["curl", "node"],
)
def test_a_plain_request_is_trusted(lab, serve, script):
    url = "URL=https://registry.npmjs.org/@made-up%2fgreeting"
    assert "dist-tags" in shell(
        lab, "npm", serve(hosting.npm()), script, "--tool", "node", "-e", url
    )


def test_the_gateways_chain_passes_strict_checks(lab, serve):
    script = """
        openssl s_client -connect pypi.org:443 </dev/null | openssl x509 >leaf.pem
        openssl verify -x509_strict -purpose sslserver -verify_hostname pypi.org \
            -no-CApath -no-CAstore -CAfile /etc/arc/authority.pem leaf.pem"""
    assert shell(lab, "pypi", serve(hosting.pypi()), script) == "leaf.pem: OK\n"
