#!/usr/bin/env python3
"""An age plugin that stands in for a hardware token. It protects nothing."""

import base64
import os
import sys


def send(header: str, body: bytes = b"") -> None:
    print(f"-> {header}\n{base64.b64encode(body).decode().rstrip('=')}", flush=True)


def receive() -> tuple[list[str], bytes]:
    header, lines = input().split()[1:], [input()]
    while len(lines[-1]) == 64:
        lines.append(input())
    return header, base64.b64decode("".join(lines) + "==")


def main() -> None:
    if len(sys.argv) == 1:
        print("AGE-PLUGIN-TOKEN-1U3GW6R")
        return
    stanzas = list(iter(receive, (["done"], b"")))
    for header, body in stanzas:
        if header[0] == "wrap-file-key":
            send("recipient-stanza 0 token", body[::-1])
            receive()
        elif header[:3] == ["recipient-stanza", "0", "token"] and "UNPLUGGED" not in os.environ:
            send("msg", b"touch the token")
            receive()
            send("file-key 0", body[::-1])
            receive()
    send("done")


main()
