"""A runner's link to its server."""

import os
import shutil
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from omni.client.http import Http, Refused, Unreachable
from omni.core.api import Entry, Farewell, Job, Orders, Report
from omni.core.errors import OmniError

PATIENCE_IN_LEASES = 10


class Link(Http):
    """A runner that is locked out, or that loses its server for long, ends at once, and its sandbox with it."""

    def __init__(self, url: str, token: str, scratch: Path) -> None:
        super().__init__(url, token)
        self.scratch, self.unsent = scratch, list[Entry]()
        self._reports, self._patience = 0, 60.0

    def claim(self) -> Job:
        job = Job(**self.patiently(self.call, "POST", "/runner/claim"))
        self.token, self._patience = job.token, job.lease * PATIENCE_IN_LEASES
        return job

    def flush(self) -> None:
        """Blocks until it is on the server's disk, so that nothing happens here that the server has no record of."""
        if self.unsent:
            self._reports += 1
            report, self.unsent = Report(number=self._reports, entries=tuple(self.unsent)), []
            try:
                self.patiently(self.call, "POST", "/runner/reports", report)
            except OmniError as error:
                self.abandon(str(error))

    def listen(self, after: int, hear: Callable[[Orders], object]) -> None:
        """In a thread of its own, since it also keeps the lease."""
        with suppress(OmniError):
            while True:
                orders = Orders(**self.patiently(self.call, "GET", "/runner/orders", after=after))
                after = max([after, *(entry.n for entry in orders.entries)])
                hear(orders)

    def patiently[**P, T](self, request: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        ends = time.monotonic() + self._patience
        while True:
            if time.monotonic() > ends:
                self.abandon(f"{self.url} has not answered for {self._patience:g} s")
            try:
                return request(*args, **kwargs)
            except Unreachable:
                time.sleep(0.25)
            except Refused as error:
                if error.status == 401:
                    self.abandon("", 0)
                if error.status < 500:
                    raise
                time.sleep(1)

    def leave(self, farewell: Farewell) -> NoReturn:
        self.flush()
        self.patiently(self.call, "POST", "/runner/farewell", farewell)
        self.abandon("", 0)

    def abandon(self, why: str, code: int = 1) -> NoReturn:
        if why:
            print(f"omni runner: {why}", file=sys.stderr, flush=True)
        shutil.rmtree(self.scratch, ignore_errors=True)
        os._exit(code)
