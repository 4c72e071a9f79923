"""Limits on how much and how often a client may send."""

import math
import time
from collections import Counter

from starlette.exceptions import HTTPException

MIB = 1 << 20
BODIES = {"/commits": 512 * MIB, "/runner/files": 512 * MIB, "/runner/reports": 64 * MIB}
BODIES |= dict.fromkeys(("/sessions", "/submission", "/instructions"), 32 * MIB)


class RateLimit:
    def __init__(self, a_minute: int) -> None:
        self._most, self._ends, self._counts = a_minute, 0.0, Counter[str]()

    def count(self, key: str) -> None:
        if (now := time.monotonic()) >= self._ends:
            self._ends, self._counts = now + 60, Counter()
        self._counts[key] += 1
        if self._counts[key] > self._most:
            wait = math.ceil(self._ends - now)
            raise HTTPException(429, f"over {self._most} a minute; try again in {wait} s", {"Retry-After": str(wait)})

    def refund(self, key: str) -> None:
        self._counts[key] -= 1
