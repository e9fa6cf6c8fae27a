"""`no_grad` holds for its own block, task or generator, and for nothing else."""

import asyncio
import concurrent.futures
import contextlib
import inspect

import pytest

import namedtensor as nt


def keeps():
    return (nt.ones(requires_grad=True) * 2).requires_grad


def test_overlapping_tasks_each_have_their_own():
    async def task(off, turns):
        with nt.no_grad() if off else contextlib.nullcontext():
            found = set()
            for _ in range(turns):
                await asyncio.sleep(0)
                found.add(keeps())
        return found, keeps()

    async def main():
        return await asyncio.gather(task(True, 2), task(False, 3), task(True, 4))

    assert asyncio.run(main()) == [({False}, True), ({True}, True), ({False}, True)]
    assert keeps()


def test_a_task_inherits_it_and_a_pools_thread_does_not():
    async def child():
        return keeps()

    async def main():
        with nt.no_grad(), concurrent.futures.ThreadPoolExecutor(1) as pool:
            return await asyncio.create_task(child()), pool.submit(keeps).result()

    assert asyncio.run(main()) == (False, True)


def test_tasks_may_share_one_object():
    shared = nt.no_grad()

    async def task(turns):
        with shared:
            for _ in range(turns):
                await asyncio.sleep(0)
            inside = keeps()
        return inside, keeps()

    async def main():
        return await asyncio.gather(task(1), task(3))

    assert asyncio.run(main()) == [(False, True)] * 2


def test_blocks_may_end_in_any_order():
    def suspended():
        with nt.no_grad():
            yield

    first, second = suspended(), suspended()
    next(first), next(second)
    first.close()
    assert not keeps()
    second.close()
    assert keeps()


def test_a_decorated_generator_takes_values_and_exceptions():
    log = []

    @nt.no_grad()
    def generate():
        try:
            log.append((yield keeps()))
            try:
                yield keeps()
            except KeyError:
                yield keeps()
            return "the end"
        finally:
            log.append(keeps())

    assert inspect.isgeneratorfunction(generate)
    items = generate()
    assert [next(items), keeps(), items.send(5), items.throw(KeyError)] == [
        False,
        True,
        False,
        False,
    ]
    with pytest.raises(StopIteration, match="the end"):
        next(items)
    next(closed := generate())
    closed.close()
    assert log == [5, False, False] and keeps()


def test_decorated_coroutines_and_async_generators():
    log = []

    @nt.no_grad()
    async def serve():
        await asyncio.sleep(0)
        return keeps()

    @nt.no_grad()
    async def stream():
        try:
            for _ in range(2):
                await asyncio.sleep(0)
                yield keeps()
        finally:
            log.append(keeps())

    async def main():
        await anext(closed := stream())
        await closed.aclose()
        return await serve(), [(item, keeps()) async for item in stream()]

    assert inspect.iscoroutinefunction(serve) and inspect.isasyncgenfunction(stream)
    assert asyncio.run(main()) == (False, [(False, True)] * 2)
    assert log == [False, False]


def test_a_decorated_function_may_recurse_and_raise():
    @nt.no_grad()
    def descend(depth):
        assert not keeps()
        return descend(depth - 1) if depth else 1 / 0

    with pytest.raises(ZeroDivisionError):
        descend(2)
    assert keeps()
