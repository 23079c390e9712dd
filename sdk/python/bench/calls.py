"""For `benches/scripts.rs`. Makes COUNT calls, PAUSE milliseconds apart, and prints the milliseconds of each."""

import sys
import time

import cofferdam


@cofferdam.tool(effect="reads")
def double(number: int) -> int:
    return 2 * number


def measure(session: cofferdam.SyncSession, pause: int) -> float:
    time.sleep(pause / 1000)
    start = time.perf_counter()
    assert session.call(double, 21) == 42
    return (time.perf_counter() - start) * 1000


if __name__ == "__main__":
    count, pause = map(int, sys.argv[1:])
    with cofferdam.Broker(tools=[double]) as broker, broker.session() as session:
        print([measure(session, pause) for _ in range(count)])
