"""Opens COUNT connections at once, from inside a sandbox, and prints how each was answered.

usage: connections.py COUNT SECONDS URL...
"""

import asyncio
import resource
import socket
import ssl
import struct
import sys
from urllib.parse import urlsplit

UPLOAD = b"x" * (2 << 20)
PATIENCE = 120
TLS = ssl.create_default_context()

# What the client does, and the path, which says what the origin does.
MANNERS = [
    ("reads", "/quick"),
    ("reads", "/slow"),
    ("reads", "/reset"),
    ("reads", "/cut"),
    ("stalls", "/endless"),
    ("trickles", "/endless"),
    ("resets", "/endless"),
    ("uploads slowly", "/quick"),
]


async def exchange(url: str, manner: str, path: str, hold: float) -> str:
    place = urlsplit(url)
    reader, writer = await asyncio.open_connection(
        place.hostname, place.port, ssl=TLS if place.scheme == "https" else None
    )
    body = UPLOAD if manner == "uploads slowly" else b""
    method = "POST" if body else "GET"
    head = f"{method} {path} HTTP/1.1\r\nHost: {place.netloc}\r\nConnection: close\r\n"
    head += f"Content-Length: {len(body)}\r\n\r\n"
    writer.write(head.encode() + body[:-1])
    if body:
        await writer.drain()
        await asyncio.sleep(hold)
        writer.write(body[-1:])
    status = (await reader.readline()).split()[1:2]
    if manner == "reads":
        await reader.read()
    elif manner == "stalls":
        await asyncio.sleep(hold)
    elif manner == "trickles":
        for _ in range(int(hold * 2)):
            await reader.read(1 << 14)
            await asyncio.sleep(0.5)
    elif manner == "resets":
        await reader.read(1 << 16)
        writer.get_extra_info("socket").setsockopt(
            socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0)
        )
    writer.transport.abort()
    return status[0].decode() if status else "closed"


async def report(url: str, manner: str, path: str, hold: float) -> None:
    try:
        answer = await asyncio.wait_for(exchange(url, manner, path, hold), PATIENCE)
    except TimeoutError:
        answer = "unanswered"
    except OSError as error:
        answer = type(error).__name__
    print(f"the client {manner}, at {path}: {answer}")


async def main(count: int, hold: float, urls: list[str]) -> None:
    kinds = [(url, *manner) for manner in MANNERS for url in urls]
    await asyncio.gather(*(report(*kinds[number % len(kinds)], hold) for number in range(count)))


hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
resource.setrlimit(resource.RLIMIT_NOFILE, (hard_limit, hard_limit))
asyncio.run(main(int(sys.argv[1]), float(sys.argv[2]), sys.argv[3:]))
