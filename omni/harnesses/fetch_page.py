"""A program that prints the page at an address. It runs in the sandbox, so the egress rules hold for it."""

import sys
from http.client import HTTPException
from urllib.request import urlopen

MAX_BYTES = 5 << 20
TIMEOUT_SECONDS = 600
"""The proxy may be waiting for a person to approve the host."""


def main(url: str) -> None:
    if not url.lower().startswith(("http://", "https://")):
        sys.exit("The address does not start with http:// or https://.")

    try:
        with urlopen(url, timeout=TIMEOUT_SECONDS) as response:
            sys.stdout.buffer.write(response.read(MAX_BYTES))
    except (OSError, ValueError, HTTPException) as error:
        sys.exit(f"The request failed: {error}")


if __name__ == "__main__":
    main(sys.argv[1])
