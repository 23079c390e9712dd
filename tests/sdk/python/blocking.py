"""Makes the async API look like the sync one, so that each test is written once and drives both."""

# ruff: noqa: ANN401 (it passes on whatever it is given)

import asyncio
import inspect
import threading
from collections.abc import Iterator
from typing import Any

LOOP = asyncio.new_event_loop()
threading.Thread(target=LOOP.run_forever, daemon=True).start()


class Blocking:
    """A class, object or method of the async API. Each call is made on the loop, and waited for."""

    def __init__(self, target: Any) -> None:
        self.target = target

    def __getattr__(self, name: str) -> Any:
        return wrap(getattr(self.target, name))

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        async def call() -> Any:
            result = self.target(*arguments, **options)
            return await result if inspect.isawaitable(result) else result

        return wrap(asyncio.run_coroutine_threadsafe(call(), LOOP).result())

    def __enter__(self) -> Any:
        return self.__aenter__()

    def __exit__(self, *error: object) -> Any:
        return self.__aexit__(*error)

    def __iter__(self) -> Iterator[Any]:
        while (item := Blocking(anext)(self.target, None)) is not None:
            yield item


def wrap(value: Any) -> Any:
    if isinstance(value, list):
        return [wrap(item) for item in value]
    name = f"{type(value).__module__}.{type(value).__name__}".lower()
    is_async = name.startswith("e2b") and "async" in name
    return Blocking(value) if is_async or inspect.isroutine(value) else value
