"""Runs `async` code from a worker that is otherwise plain. No task of ours stays behind between two calls."""

from __future__ import annotations

from collections.abc import AsyncIterable, Awaitable, Callable, Iterable, Iterator, Sequence
from functools import cache
from typing import Any

_END = object()


@cache
def _loop() -> Any:
    """One for the life of the worker, so that a client which set-up made can keep its connections."""
    import asyncio  # It is slow to import.

    loop = asyncio.new_event_loop()
    asyncio.set_event_loop(loop)
    return loop


def awaited(result: Any) -> Any:
    return _loop().run_until_complete(result) if isinstance(result, Awaitable) else result


def in_loop(work: Callable[[], Any]) -> Any:
    """For plain code that makes something which needs a running loop."""

    async def run() -> Any:
        return work()

    return awaited(run())


def gathered(work: Callable[[Any], Awaitable[Any]], items: Sequence[Any], at_once: int) -> list[Any]:
    """The results in order. The first failure cancels the rest."""
    import asyncio

    results: list[Any] = [None] * len(items)
    untaken = enumerate(items)

    async def take_turns() -> None:
        for place, item in untaken:
            results[place] = await work(item)

    async def run() -> None:
        tasks = [asyncio.ensure_future(take_turns()) for _ in range(min(at_once, len(items)))]
        try:
            await asyncio.gather(*tasks)
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    awaited(run())
    return results


def pulled(items: Iterable[Any] | AsyncIterable[Any]) -> Iterator[Any]:
    return _pull(aiter(items)) if isinstance(items, AsyncIterable) else iter(items)


def _pull(items: Any) -> Iterator[Any]:
    try:
        while (item := awaited(anext(items, _END))) is not _END:
            yield item
    finally:
        if hasattr(items, "aclose"):
            awaited(items.aclose())
