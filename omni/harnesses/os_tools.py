"""omni's own shell, read, write and edit tools, for harnesses that bring none. They run inside the sandbox."""

import asyncio
import os
import re
import signal
import subprocess
import tempfile
from contextlib import suppress
from itertools import islice
from pathlib import Path

from omni.core.harness import Host
from omni.core.model import Json
from omni.core.tools import OS_TOOLS, Dialect, ToolOutput, ToolSpec, VendorTool

OUTPUT_LIMIT = 60_000
DIALECT = Dialect(tuple(VendorTool(name, name, kind) for name, kind in OS_TOOLS.items()))
_one_at_a_time = asyncio.Lock()
"""Harnesses start a response's calls together, and they may share files."""


def _spec(name: str, description: str, required: list[str], **optional: str) -> ToolSpec:
    properties = {key: {"type": "string"} for key in required} | {key: {"type": of} for key, of in optional.items()}
    schema = {"type": "object", "properties": properties, "required": required}
    return ToolSpec(name=name, description=description, parameters=schema, kind=OS_TOOLS[name])


SPECS = [
    _spec("shell", "Run a bash command line. `timeout` is in seconds (600).", ["command"], timeout="number"),
    _spec("read", "Read a text file, from line `offset` (1).", ["path"], offset="integer", limit="integer"),
    _spec("write", "Create or replace a file.", ["path", "content"]),
    _spec("edit", "Replace the one occurrence of `old`.", ["path", "old", "new"], replace_all="boolean"),
]


async def judge_and_run(host: Host, call_id: str, name: str, args: Json, cwd: str, prefix: str = "") -> ToolOutput:
    async with _one_at_a_time:
        permission = await host.permit(call_id, prefix + name, args)
        if not permission.allowed:
            return ToolOutput(text=permission.reason, is_error=True)
        return await _run(name, args if permission.args is None else permission.args, cwd)


async def _run(name: str, args: Json, cwd: str) -> ToolOutput:
    try:
        if name == "shell":
            return await _shell(args["command"], cwd, float(args.get("timeout") or 600))
        tool = {"read": _read, "write": _write, "edit": _edit}[name]
        return ToolOutput(text=await asyncio.to_thread(tool, Path(cwd, args["path"]), args))
    except KeyError as error:
        return ToolOutput(text=f"Missing argument: {error}", is_error=True)
    except (OSError, ValueError, TypeError) as error:
        return ToolOutput(text=f"Error: {error}", is_error=True)


async def _shell(command: str, cwd: str, seconds: float) -> ToolOutput:
    # A file and not a pipe, so that a process left in the background does not keep the call open.
    with tempfile.TemporaryFile() as output:
        process = await asyncio.create_subprocess_exec(
            "bash", "-c", command, cwd=cwd, stdin=subprocess.DEVNULL, stdout=output, stderr=output, process_group=0
        )
        try:
            code = await asyncio.wait_for(process.wait(), seconds)
            ending = f"\n[exit code {code}]" if code else ""
        except TimeoutError:
            ending = f"\n[stopped after {seconds:g} seconds]"
        finally:
            if process.returncode is None:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
        size, half = os.fstat(output.fileno()).st_size, OUTPUT_LIMIT // 2
        said = os.pread(output.fileno(), OUTPUT_LIMIT, 0)
        if size > OUTPUT_LIMIT:
            said = said[:half] + f"\n[{size - OUTPUT_LIMIT} bytes left out]\n".encode()
            said += os.pread(output.fileno(), half, size - half)
    return ToolOutput(
        text=(said.decode(errors="replace").rstrip("\n") + ending) or "(no output)", is_error=bool(ending)
    )


def _read(path: Path, args: Json) -> str:
    first, text = max(int(args.get("offset") or 1), 1), ""
    with path.open(encoding="utf-8", errors="replace", newline="") as file:
        lines = islice(iter(lambda: file.readline(OUTPUT_LIMIT), ""), first - 1, None)
        for number, line in enumerate(islice(lines, args.get("limit")), first):
            if len(text) + len(line) > OUTPUT_LIMIT:
                return f"{text}\n[the file goes on at line {number}]"
            text += line
    return text or "(empty)"


def _write(path: Path, args: Json) -> str:
    content = str(args["content"]).encode()
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    return f"Wrote {args['path']}."


def _edit(path: Path, args: Json) -> str:
    text, old, new = path.read_bytes().decode(), args["old"], args["new"]
    if old not in text:  # Models write a bare line feed, whatever the file has.
        old, new = (re.sub(r"\r?\n", "\r\n", part) for part in (old, new))
    count = text.count(old) if old else 0
    if count != 1 and not (count and args.get("replace_all")):
        raise ValueError(f"`old` occurs {count} times in {args['path']}, and must occur once")
    path.write_bytes(text.replace(old, new).encode())
    return f"Edited {args['path']}."
