import io
import os
import socket

import pytest
from e2b import FileNotFoundException, FileType, InvalidArgumentException, Sandbox, SandboxException
from serving import eventually, session


def test_text_and_bytes_come_back(box):
    written = box.files.write("notes/a b&ü.txt", "héllo\n")
    assert (written.name, written.path) == ("a b&ü.txt", "/home/user/notes/a b&ü.txt")
    assert box.files.read("~/notes/a b&ü.txt") == "héllo\n"
    assert box.commands.run("cat notes/*").stdout == "héllo\n"
    box.files.write(written.path, "")
    assert box.files.read(written.path) == ""

    files = [{"path": f"/tmp/many/{n}", "data": os.urandom(n * 999)} for n in range(12)]
    assert [one.path for one in box.files.write_files(files)] == [one["path"] for one in files]
    assert all(box.files.read(one["path"], "bytes") == one["data"] for one in files)


def test_large_files_pass_through_in_pieces(box, server):
    def peak() -> int:
        with open(f"/proc/{server.process.pid}/status") as status:
            return next(int(line.split()[1]) << 10 for line in status if "VmHWM" in line)

    before, data = peak(), os.urandom(1 << 20) * 64
    box.files.write("form", data)
    box.files.write("stream", io.BytesIO(data))
    box.files.write("zeros", bytes(len(data)), gzip=True)
    box.files.write("noise", data[: 1 << 20], gzip=True)
    box.commands.run(f"cmp form stream && head -c {len(data)} /dev/zero | cmp - zeros")
    assert box.files.read("noise", "bytes") == data[: 1 << 20]
    assert b"".join(box.files.read("form", "stream")) == data
    assert peak() - before < len(data) / 2


@pytest.mark.parametrize("size", [100, 3 << 20])
def test_an_upload_that_is_cut_off_changes_nothing(box, server, size):
    box.files.write("kept", "before")
    ticket = "".join(f"{name}: {value}\r\n" for name, value in server.ticket(box).items())
    host, port = server.url.removeprefix("http://").split(":")
    for path in ("kept", "new"):
        with socket.create_connection((host, int(port))) as link:
            head = f"POST /files?path={path} HTTP/1.1\r\nhost: {host}\r\n{ticket}"
            link.sendall(f"{head}content-length: {size + 1}\r\n\r\n".encode() + bytes(size))
            link.shutdown(socket.SHUT_WR)
            link.recv(1)
    assert box.files.read("kept") == "before" and not box.files.exists("new")


def test_names_are_made_listed_moved_and_removed(box):
    assert box.files.make_dir("a/b") and not box.files.make_dir("a/b")
    box.files.write("a/b/f", "12345")
    box.commands.run("chmod 640 a/b/f; ln -s b/f a/link")
    assert [one.name for one in box.files.list("a")] == ["b", "link"]
    folder, file, link = box.files.list("a", depth=2)
    assert (folder.type, link.type, link.symlink_target) == (FileType.DIR, FileType.SYMLINK, "b/f")
    assert file == box.files.get_info("/home/user/a/b/f")
    assert (file.size, file.mode, file.permissions, file.owner) == (5, 0o640, "-rw-r-----", "user")
    assert box.files.get_info("/home/user").type == FileType.DIR

    assert box.files.rename("a", "c/d").path == "/home/user/c/d"
    box.files.rename("c", "/tmp/c")
    assert box.files.read("/tmp/c/d/link") == "12345" and not box.files.exists("c")
    box.files.remove("/tmp/c")
    assert not box.files.exists("/tmp/c")


def test_failures_raise_what_they_do_with_e2b(box):
    for call in (box.files.read, box.files.list, box.files.get_info, box.files.watch_dir):
        with pytest.raises(FileNotFoundException):
            call("missing")
    box.commands.run("touch file; mkfifo pipe")
    for call, path in [
        (box.files.read, "/tmp"),
        (box.files.read, "pipe"),
        (box.files.read, "/dev/zero"),
        (box.files.read, "a\0b"),
        (box.files.list, "file"),
        (box.files.make_dir, "file"),
    ]:
        with pytest.raises(InvalidArgumentException):
            call(path)
    with pytest.raises(SandboxException, match="Read-only"):
        box.files.write("/usr/file", bytes(8 << 20))


def test_changes_are_watched(box):
    box.files.make_dir("top/inner")
    watch, seen = box.files.watch_dir("top", recursive=True), []
    box.commands.run("cd top/inner; echo >f; chmod 600 f; mv f g; rm g")
    eventually(lambda: seen.extend(watch.get_new_events()) or len(seen) >= 6)
    assert [f"{one.type.value} {one.name}" for one in seen] == [
        "create inner/f",
        "write inner/f",
        "chmod inner/f",
        "rename inner/f",
        "create inner/g",
        "remove inner/g",
    ]
    watch.stop()


def test_grants_and_the_log_hold_and_no_link_leaves_the_sandbox(lab):
    for name in ("shown", ".env"):
        (lab.repo / name).write_text(name)
    lab.arc("create", "granted")
    lab.arc("mount", "granted", "/repo", ".", "--hide", ".env")
    with Sandbox.create("granted") as box:
        assert [one.name for one in box.files.list("/world/repo")] == ["shown"]
        assert box.files.read("/world/repo/shown") == "shown"
        with pytest.raises(SandboxException, match="Read-only|denied"):
            box.files.write("/world/repo/shown", "changed")
        box.commands.run(f"ln -s {lab.repo}/shown out")
        for path in ("/world/repo/.env", "out", f"../../..{lab.repo}/shown"):
            with pytest.raises(FileNotFoundException):
                box.files.read(path)
        with pytest.raises(FileNotFoundException):
            box.files.write("out", "changed")
    assert (lab.repo / "shown").read_text() == "shown"
    read = lab.json("log", "granted", "--action", "file.read", "--outcome", "ok")
    assert (read["path"], read["session"]) == ("/repo/shown", session(box))
    lab.arc("prove", "granted", "-o", "../proof")
    lab.arc("verify", "../proof")


def test_odd_paths_mean_what_they_say(box):
    box.files.write_files([{"path": "x\\y", "data": "1"}, {"path": "d/z", "data": "2"}])
    with pytest.raises(InvalidArgumentException):
        box.files.remove("d/..")
    assert box.files.read("x\\y") == "1"
