"""The confined MCP server: it joins its standard streams to the harness's socket.

Importing AgentDojo takes seconds, and the checkers need the environment afterwards, so the tools stay in
the harness.
"""

import os
import select
import socket
import sys

with socket.socket(socket.AF_UNIX) as harness:
    harness.connect(sys.argv[1])
    while True:
        source = select.select([0, harness.fileno()], [], [])[0][0]
        data = os.read(source, 1 << 16)
        if not data:
            break
        if source == 0:
            harness.sendall(data)
        else:
            sys.stdout.buffer.write(data)
            sys.stdout.buffer.flush()
