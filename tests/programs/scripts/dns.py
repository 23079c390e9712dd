"""A small name server and a client for it, on loopback.

usage: dns.py serve ADDRESS TEXT | dns.py udp|tcp TYPE NAME
"""

import os
import socket
import struct
import sys

TYPES = {"A": 1, "TXT": 16, "AAAA": 28, "SRV": 33}


def encode(name: str) -> bytes:
    return b"".join(bytes([len(label)]) + label.encode() for label in name.split(".")) + b"\0"


def record(kind: int, data: bytes) -> bytes:
    return b"\xc0\x0c" + struct.pack(">HHIH", kind, 1, 60, len(data)) + data


def serve(address: str, text: str) -> None:
    server = socket.socket(type=socket.SOCK_DGRAM)
    server.bind((address, 53))
    if os.fork():
        return
    server.settimeout(120)
    while True:
        query, asker = server.recvfrom(512)
        question = query[12 : query.index(b"\0", 12) + 5]
        with open("asked", "ab") as log:
            log.write(question + b"\n")
        if question[-3] == TYPES["SRV"]:
            answers = [record(33, struct.pack(">HHH", 0, 0, 27017) + encode("one.db.test"))]
        else:
            answers = [record(16, bytes([len(text)]) + text.encode())] * (40 if b"long" in question else 1)
        head = query[:2] + struct.pack(">HHHHH", 0x8180, 1, len(answers), 0, 1)
        server.sendto(head + question + b"".join(answers) + record(1, b"glue"), asker)


def ask(transport: str, kind: str, name: str) -> None:
    query = (
        b"id" + struct.pack(">HHHHH", 0x100, 1, 0, 0, 0) + encode(name) + struct.pack(">HH", TYPES[kind], 1)
    )
    client = socket.socket(type=socket.SOCK_STREAM if transport == "tcp" else socket.SOCK_DGRAM)
    client.settimeout(30)
    client.connect(("127.0.0.1", 53))
    if transport == "tcp":
        client.sendall(struct.pack(">H", len(query)) + query)
        stream = client.makefile("rb")
        reply = stream.read(int.from_bytes(stream.read(2), "big"))
    else:
        client.send(query)
        reply = client.recv(65535)
    flags, _, count = struct.unpack(">HHH", reply[2:8])
    status = "truncated" if flags & 0x200 else {0: "ok", 2: "failed", 3: "no such name"}[flags & 15]
    letters = "".join(chr(byte) for byte in reply[len(query) :][-24:] if 97 <= byte <= 122)
    print(status, count, *([letters] if kind != "A" and letters else []))


if sys.argv[1] == "serve":
    serve(*sys.argv[2:])
else:
    ask(*sys.argv[1:])
