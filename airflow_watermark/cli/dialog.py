"""Progress and questions, on standard error."""

import sys
from collections.abc import Callable, Hashable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import contextmanager
from time import monotonic
from typing import TypeVar

from rich.console import Console
from rich.progress import Progress

from airflow_watermark.cli import output

K = TypeVar("K", bound=Hashable)
T = TypeVar("T")

_LOG_EVERY_SECONDS = 10


@contextmanager
def progress(what: str) -> Iterator[Callable[[int, int], None]]:
    """A bar on a terminal; in a log, a line now and then."""
    console = Console(stderr=True)
    if console.is_terminal:
        # Results that go to a file must not be drawn above the bar instead.
        with Progress(console=console, transient=True, redirect_stdout=sys.stdout.isatty()) as bar:
            task = bar.add_task(what, total=None)
            yield lambda done, total: bar.update(task, completed=done, total=total)
        return
    shown = monotonic()

    def log(done: int, total: int) -> None:
        nonlocal shown
        if monotonic() - shown >= _LOG_EVERY_SECONDS:
            shown = monotonic()
            output.note(f"{what}: {done:,} of {total:,}")

    yield log


def for_each(what: str, items: Iterable[K], work: Callable[[K], T], *, threads: int = 4) -> dict[K, T]:
    """Each item's result, in order, with progress. A few threads hide a remote catalog's latency."""
    pool = ThreadPoolExecutor(threads, thread_name_prefix="watermark-command")
    try:
        with progress(what) as report:
            futures = {item: pool.submit(work, item) for item in dict.fromkeys(items)}
            for done, future in enumerate(as_completed(futures.values()), 1):
                future.result()
                report(done, len(futures))
        return {item: future.result() for item, future in futures.items()}
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def agreed() -> bool:
    print("Go ahead? [y/N] ", end="", file=sys.stderr, flush=True)
    answer = sys.stdin.readline() if sys.stdin else ""
    if not answer:
        output.note()
        output.note("There was no answer. In a script, pass --yes.")
    return answer.strip().lower() in ("y", "yes")
