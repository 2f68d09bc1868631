"""Runs a command in a new network, and is its HTTP proxy for one request."""

import fcntl
import socket
import struct
import subprocess
import sys

SIOCSIFFLAGS, IFF_UP = 0x8914, 1

server = socket.socket()
fcntl.ioctl(server, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
server.bind(("127.0.0.1", 3128))
server.listen()
server.settimeout(120)
run = subprocess.Popen(sys.argv[1:])
client = server.accept()[0]
print(*client.recv(4096).decode().split()[:2], flush=True)
client.send(b"HTTP/1.1 200 X\r\n\r\n")
client.recv(4096)
client.send(b"HTTP/1.1 200 X\r\ncontent-length: 7\r\n\r\nproxied")
sys.exit(run.wait())
