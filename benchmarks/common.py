"""What the benchmarks share: timing, reporting, and running the peer, Omnigent, cut off from the machine."""

import json
import os
import platform
import subprocess
import sys
import tempfile
import time
from datetime import UTC, datetime
from functools import cache
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
RESULTS = ROOT / "benchmarks" / "results"
PEER = "omnigent==0.19.1"

_PROGRAM_FOLDERS = (".tools/bin", ".tools/node_modules/.bin", ".conformance/bin", ".conformance/node_modules/.bin")
_QUIET = {
    "OMNIGENT_ANALYTICS": "0",
    "DO_NOT_TRACK": "1",
    "OMNIGENT_NO_UPDATE_CHECK": "1",
    "OMNIGENT_DISABLE_CATALOG_LOOKUP": "1",
    "OMNIGENT_DISABLE_KEYRING": "1",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    "DISABLE_AUTOUPDATER": "1",
    "DISABLE_TELEMETRY": "1",
}
_UNSHARE = ["unshare", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
# The namespace's first process: it brings loopback up (SIOCSIFFLAGS), and whatever is left running ends with it.
_INIT = """
import fcntl, os, socket, struct, sys
fcntl.ioctl(socket.socket(), 0x8914, struct.pack("16sH22x", b"lo", 1))
child = os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ)
while (ended := os.wait())[0] != child:
    pass
sys.exit(os.waitstatus_to_exitcode(ended[1]))
"""


def report(name, omni, other=None, unit="s", *, against="Omnigent", target=None):
    """Prints a row and appends it to results/<script>.jsonl. `target` is the most that `omni / other` may be."""
    ratio = omni / other if other else None
    met = None if target is None or ratio is None else ratio <= target
    row = f"{name:<52} omni {omni:>8.4g} {unit:<4}"
    if ratio is not None:
        row += f" {against} {other:>8.4g} {unit:<4} ratio {ratio:.3g}"
    if met is not None:
        row += f" (target {target:.3g}: {'met' if met else 'MISSED'})"
    print(row, flush=True)
    figures = {"name": name, "omni": omni, "other": other, "unit": unit, "against": against, "ratio": ratio}
    machine = {"cores": os.cpu_count(), "platform": platform.platform(), "python": platform.python_version()}
    record = figures | {"target": target, "met": met, "at": datetime.now(UTC).isoformat(timespec="seconds")} | machine
    RESULTS.mkdir(exist_ok=True)
    with (RESULTS / f"{Path(sys.argv[0]).stem}.jsonl").open("a") as results:
        print(json.dumps(record), file=results)
    return met


def best(work, runs=5, clock=time.perf_counter):
    """The fewest seconds that `work()` took."""
    times = []
    for _ in range(runs):
        start = clock()
        work()
        times.append(clock() - start)
    return min(times)


@cache
def peer_python():
    """The Python of a virtual environment that has Omnigent: $OMNI_PEER, or .tools/peer, made on first use."""
    if named := os.environ.get("OMNI_PEER"):
        if not (Path(named) / "bin" / "omnigent").exists():
            sys.exit(f"OMNI_PEER names {named}, which is not a virtual environment with {PEER}.")
        return Path(named).absolute() / "bin" / "python"
    venv, uv = ROOT / ".tools" / "peer", [sys.executable, "-m", "uv", "--quiet"]
    if not (venv / "bin" / "omnigent").exists():
        print(f"Installing {PEER} into {venv}", file=sys.stderr)
        subprocess.run([*uv, "venv", "--clear", "--python", Path(sys.executable).resolve(), venv], check=True)
        subprocess.run([*uv, "pip", "install", "--compile-bytecode", "--python", venv, PEER], check=True)
    return venv / "bin" / "python"


def clean_env(home, python):
    """An environment from nothing, with a scratch home, fake keys and telemetry off. `python`'s folder leads PATH."""
    config = Path(home) / ".omnigent" / "config.yaml"
    config.parent.mkdir(parents=True, exist_ok=True)
    if not config.exists():
        config.write_text("telemetry: false\nauto_open_conversation: false\n")
    tools = [ROOT / folder for folder in _PROGRAM_FOLDERS]
    path = os.pathsep.join(map(str, [Path(python).parent, *tools, "/usr/local/bin", "/usr/bin", "/bin"]))
    keys = {"ANTHROPIC_API_KEY": "fake-benchmark-key", "OPENAI_API_KEY": "fake-benchmark-key"}
    return {"PATH": path, "HOME": str(home), "LANG": "C.UTF-8"} | keys | _QUIET


def peer_run(*args, cwd=None, env=None, input="", timeout=1200):
    """Runs a command in its own network and PID namespace, with `clean_env`, and returns the CompletedProcess.

    `python` and `omnigent` are the peer's: `peer_run("python", "-c", code)`. Nothing outside can be reached, so a model
    server must be started inside, as by `peer_run(sys.executable, "-m", "benchmarks.run", ...)`.
    """
    command = [*map(str, args)]
    with tempfile.TemporaryDirectory(prefix="omni-peer-") as home:
        done = subprocess.run(
            [*_UNSHARE, *(["--map-root-user"] if os.getuid() else []), sys.executable, "-ISc", _INIT, *command],
            cwd=cwd or home,
            env=clean_env(home, peer_python()) | (env or {}),
            input=input,
            capture_output=True,
            text=True,
            timeout=timeout,
        )
    if done.returncode:
        sys.exit(f"`{command[0]}` ended with {done.returncode}\n{done.stderr}")
    return done
