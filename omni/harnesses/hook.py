"""A vendor's command hook. It runs for every tool call, so it imports next to nothing. Any failure blocks the call.

It posts its input to the bridge and prints the answer. Given the name of one of omni's tools, it calls that instead.
"""

import _socket  # `socket` takes longer to import than all the rest takes to run.
import sys

MAX_INPUT_BYTES = 32 << 20
BLOCKED = 2
"""The exit code by which a hook stops a call."""
FAILED = "Denied, because omni's hook failed"


def post(bridge: str, path: str, body: bytes) -> bytes:
    """The bridge's answer. Raises unless it is a success."""
    port, token = bridge.split()
    head = f"POST {path} HTTP/1.0\r\nauthorization: Bearer {token}\r\ncontent-length: {len(body)}\r\n\r\n"

    link = _socket.socket()
    link.connect(("127.0.0.1", int(port)))
    link.sendall(head.encode() + body)

    response = bytearray()
    while chunk := link.recv(65536):
        response += chunk

    status, _, answer = bytes(response).partition(b"\r\n\r\n")
    if not status.startswith(b"HTTP/1.1 200"):
        raise OSError(answer.decode(errors="replace") or "no answer")
    return answer


def main() -> None:
    import posix  # In place of `os`, which is slow to import too. Windows has none, and imports this file for `FAILED`.

    path = f"/tool/{sys.argv[1]}" if len(sys.argv) > 1 else "/hook"
    try:
        body = sys.stdin.buffer.read(MAX_INPUT_BYTES + 1)
        if len(body) > MAX_INPUT_BYTES:
            raise ValueError(f"the call is over {MAX_INPUT_BYTES >> 20} MB")
        answer = post(posix.environ[b"OMNI_BRIDGE"].decode(), path, body)
    except (OSError, KeyError, ValueError) as error:
        sys.stderr.write(f"{FAILED}: {error}")
        sys.exit(BLOCKED)
    sys.stdout.buffer.write(answer)
    sys.stdout.buffer.flush()
    posix._exit(0)  # The vendor's program waits, and Python would free each object first.


if __name__ == "__main__":
    main()
