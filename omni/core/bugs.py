"""How code that cannot raise makes an unexpected exception known: a handler, a callback or a background task.

Such an exception goes to the event loop's exception handler. In a session that handler fails the turn and writes a
log (`session/bug_reporter.py`). Elsewhere it is asyncio's own, which prints the traceback.
"""

import asyncio
from collections.abc import Coroutine
from typing import Any


class WorkerBug(Exception):
    """An unexpected exception in omni's own code inside the sandbox. Its message is the traceback."""


def report_bug(error: BaseException) -> None:
    asyncio.get_running_loop().call_exception_handler({"message": "omni failed", "exception": error})


def in_background[T](work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
    """A task that nobody awaits. asyncio would report its exception only when the task is collected, if ever."""
    task = asyncio.create_task(work)
    task.add_done_callback(_report_failure)
    return task


async def cancel_and_wait(task: asyncio.Task[Any]) -> None:
    """Returns once a task in the background has tidied up."""
    task.cancel()
    await asyncio.wait([task])


def _report_failure(task: asyncio.Task[Any]) -> None:
    error = None if task.cancelled() else task.exception()
    if error:
        report_bug(error)
