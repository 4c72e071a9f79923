"""Caps and the system-call filter. Every runaway here would end by itself, at a small multiple of a small cap."""

import asyncio
import os
import signal
import subprocess
import sys

import pytest

from omni.core.limits import GB, MB, SandboxLimits
from omni.sandbox import caps, cgroups
from tests.sandbox.test_processes import ends, runner

HOG = """python -c "import time; held = b'x' * (%d << 20); time.sleep(10)" """
# Like a harness, this shell gives each command a process group of its own.
JOBS = "set -m\n"


@pytest.fixture(params=["as the machine allows", "no cgroup"])
def any_machine(request, monkeypatch):
    if request.param == "no cgroup":
        monkeypatch.setattr(cgroups, "own_folders", dict)


def hit(rig, script, **limits):
    """What the script printed last, and the one message about a cap."""
    box = rig(limits=SandboxLimits(**limits))
    ran = box.run(JOBS + script)
    (message,) = box.sandbox.caps_hit()
    assert box.sandbox.caps_hit() == []
    return ran.out.splitlines()[-1], message


def test_a_command_over_the_memory_cap_is_killed_and_the_next_one_runs(rig, any_machine):
    said, message = hit(rig, f"{HOG % 96}; /bin/echo ended with $?", memory=48 * MB)
    assert said == "ended with 137"
    assert "48MB of memory" in message
    assert "`os_env.sandbox.limits.memory`" in message


def test_a_python_that_was_built_for_old_systems_starts_a_sandbox_and_holds_its_caps(rig, monkeypatch):
    monkeypatch.delattr(os, "memfd_create", raising=False)
    monkeypatch.delattr(signal, "pidfd_send_signal", raising=False)
    monkeypatch.setattr(cgroups, "own_folders", dict)
    said, _ = hit(rig, f"{HOG % 96}; /bin/echo ended with $?", memory=48 * MB)
    assert said == "ended with 137"


def test_many_small_processes_are_killed_and_not_the_larger_harness(rig, any_machine):
    harness = """
import subprocess
held = b'x' * (30 << 20)
hog = '''python -S -c "import time; held = b'x' * (14 << 20); time.sleep(3)" & sleep 0.2; '''
subprocess.run(hog * 4 + 'wait', shell=True, start_new_session=True)
print('the harness lives')
"""
    said, message = hit(rig, f"exec python - <<'END'{harness}END", memory=80 * MB)
    assert said == "the harness lives"
    assert "80MB of memory" in message


def test_pages_that_processes_share_count_once(rig, any_machine):
    forks = "import os, time; held = b'x' * (20 << 20); os.fork(); os.fork(); os.fork(); time.sleep(0.4)"
    box = rig(limits=SandboxLimits(memory=64 * MB))
    box.ok(f'python -S -c "{forks}"')
    assert box.sandbox.caps_hit() == []


@pytest.mark.parametrize(
    "runaway",
    [
        "bash -c 'for n in $(seq 48); do sleep 10 & done; wait'",
        "python -c 'import threading as t, time; [t.Thread(target=time.sleep, args=[10]).start() for _ in range(48)]'",
        "setsid -w bash -c 'set -m; for n in $(seq 48); do sleep 10 & done; wait'",
    ],
    ids=["processes", "threads", "a process group for each"],
)
def test_a_command_with_too_many_processes_is_killed_whole(rig, any_machine, runaway):
    count = "for _ in {1..50}; do sleep 0.1; left=(/proc/[0-9]*); ((${#left[@]} > 2)) || break; done"
    script = f"{runaway}; {count}; echo ${{#left[@]}} left"
    said, message = hit(rig, script, processes=24)
    assert said == "2 left"
    assert "24 processes" in message
    assert "`os_env.sandbox.limits.processes`" in message


def test_the_kernel_refuses_processes_to_an_ordinary_user_or_in_a_cgroup(rig, any_machine, monkeypatch):
    monkeypatch.setattr("omni.sandbox.limits._SPARE_PROCESSES", 0)
    monkeypatch.setattr("omni.sandbox.watchdog.TICK_SECONDS", 60)
    threads = "import threading as t; [t.Thread(target=t.Event().wait, daemon=True).start() for _ in range(48)]"
    ran = rig(limits=SandboxLimits(processes=24)).run(f"python -S -c '{threads}'")

    kernel_can = os.getuid() != 0 or "pids" in cgroups.own_folders()
    assert ("can't start new thread" in ran.out) == kernel_can


@pytest.mark.parametrize("folder", ["/tmp", "/dev/shm"])
def test_a_folder_in_memory_fills_at_its_cap(rig, folder):
    said, message = hit(rig, f"head -c 8M /dev/zero > {folder}/big; du -m {folder}/big", tmp=4 * MB)
    assert said.split() == ["4", f"{folder}/big"]
    assert f"{folder} hit its cap of 4MB" in message
    assert "`os_env.sandbox.limits.tmp`" in message


def test_no_other_folder_in_memory_is_writable(rig):
    assert rig().ok("for folder in / /dev /proc; do test ! -w $folder; done; echo fine > /dev/stdout") == "fine"


def test_caps_are_lowered_to_what_the_machine_can_spare(monkeypatch, tmp_path):
    monkeypatch.setattr(caps, "machine_memory", lambda: 8 * GB)
    given = caps.caps_for(SandboxLimits(), tmp_path)
    assert (given.memory.amount, given.tmp.amount) == (6 * GB, 2 * GB)
    assert "three quarters of this machine's memory" in given.memory.message
    assert "a third of `os_env.sandbox.limits.memory`" in given.tmp.message


def test_a_program_may_reserve_far_more_than_the_cap(rig, any_machine):
    box = rig(limits=SandboxLimits(memory=256 * MB))
    box.ok("""
        node -e 'new WebAssembly.Memory({initial: 1, maximum: 65536})'
        echo 'int main() { return 0; }' | cc -fsanitize=address -x c - -o /tmp/a
        /tmp/a
    """)
    assert box.sandbox.caps_hit() == []


def test_the_filter_closes_rare_system_calls_and_leaves_a_debuggers(rig):
    probe = """
import ctypes, errno, os, pyseccomp
libc = ctypes.CDLL(None, use_errno=True)
for name in ('keyctl', 'io_uring_setup', 'bpf', 'personality', 'ptrace'):
    failed = libc.syscall(pyseccomp.resolve_syscall(0, name), 0, 0, 0, 0) < 0
    print(errno.errorcode[ctypes.get_errno()] if failed else 'ok', flush=True)
os._exit(0)
"""
    assert rig().ok(f'{sys.executable} -c "{probe}"; true').split() == ["ENOSYS", "ENOSYS", "EPERM", "ok", "ok"]


def made_cgroups():
    return {made for parent in cgroups.own_folders().values() for made in parent.glob(f"{cgroups.PREFIX}*")}


def joined(listing):
    """The cgroups that omni made, of those in a process's /proc/self/cgroup."""
    return {made for made in made_cgroups() if made.name.encode() in listing}


def test_cgroups_last_as_long_as_their_program(rig):
    async def main():
        boxed = await rig().sandbox.spawn(["sh", "-c", "cat /proc/self/cgroup; sleep 10"], stdout=subprocess.PIPE)
        own = joined(await boxed.process.stdout.read(4096))
        await rig().shell("true")  # Another start sweeps, and must leave these.
        assert own <= made_cgroups()
        await boxed.stop()
        return own

    own = asyncio.run(main())
    assert len(own) == len(set(cgroups.own_folders().values()))
    assert not own & made_cgroups()


def test_the_next_start_removes_the_cgroups_of_a_killed_run(rig, repo, tmp_path):
    with runner(repo.root, tmp_path, "echo $(cat /proc/self/cgroup); sleep 10") as process:
        own = joined(process.stdout.readline())
        process.kill()
        assert ends(process.stdout)

    rig().ok("sleep 0.1")
    rig().ok("true")
    assert len(own) == len(set(cgroups.own_folders().values()))
    assert not own & made_cgroups()


@pytest.mark.parametrize(
    ("offered", "member", "usable"),
    [("cpu memory pids", True, True), ("", True, False), ("memory pids", False, False)],
    ids=["delegated", "no controller for its children", "another process's"],
)
def test_a_version_2_cgroup_is_used_only_as_it_is(monkeypatch, tmp_path, offered, member, usable):
    own = tmp_path / "user.slice"
    own.mkdir()
    (own / "cgroup.subtree_control").write_text(offered)
    (own / "cgroup.procs").write_text(f"{os.getpid()}\n" if member else "")
    (tmp_path / "membership").write_text("0::/user.slice\n")
    monkeypatch.setattr(cgroups, "MOUNT", tmp_path)
    monkeypatch.setattr(cgroups, "MEMBERSHIP", tmp_path / "membership")

    assert cgroups.own_folders.__wrapped__() == ({"memory": own, "pids": own} if usable else {})
    assert (own / "cgroup.subtree_control").read_text() == offered
