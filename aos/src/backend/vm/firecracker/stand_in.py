#!/usr/bin/python3
"""Takes Firecracker's requests, then sends the start of the kernel and the initramfs as a guest."""

import json
import socket
import sys

listener = socket.socket(socket.AF_UNIX)
listener.bind(sys.argv[sys.argv.index("--api-sock") + 1])
listener.listen()
api = listener.accept()[0].makefile("rwb")
settings = {}
while "action_type" not in settings:
    head = list(iter(api.readline, b"\r\n"))
    length = next(int(line.split()[1]) for line in head if line.startswith(b"Content-Length"))
    settings |= json.loads(api.read(length))
    api.write(b"HTTP/1.1 204 \r\n\r\n")
    api.flush()

print("booting")
guest = socket.socket(socket.AF_UNIX)
guest.connect(settings["uds_path"] + "_1024")
for name in ("kernel_image_path", "initrd_path"):
    with open(settings[name], "rb") as file:
        guest.sendall(file.read(6))
