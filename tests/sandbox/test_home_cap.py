"""Whom the cap on `$HOME` kills. The script's shell stands for the harness, which waits for each command."""

import shutil
from types import SimpleNamespace

import pytest

from omni.core.limits import GB, MB, SandboxLimits
from tests.sandbox.test_limits import hit

QUICK = "head -c 8M /dev/zero > ~/%s; sleep 0.4"
SLOW = """python -S -c "
import os, time
for _ in range(300):
    os.write(1, bytes(1 << 18))
    time.sleep(0.02)
" > ~/slow"""


@pytest.fixture
def busy_disk(monkeypatch):
    """A disk that loses space at every look, whatever other tests delete meanwhile."""
    free = iter(range(1 << 60, 0, -GB))
    monkeypatch.setattr(shutil, "disk_usage", lambda folder: SimpleNamespace(free=next(free)))


def test_a_command_that_outgrows_the_home_is_killed_and_the_home_can_be_emptied(rig):
    writer = "bash -c 'for n in $(seq 60); do head -c 1M /dev/zero > ~/$n; sleep 0.03; done'"
    said, message = hit(rig, f"{writer}; code=$?; sleep 0.3; rm ~/[0-9]* && echo ended with $code", home=4 * MB)
    assert said == "ended with 137"
    assert "$HOME hit its cap of 4MB" in message
    assert "`os_env.sandbox.limits.home`" in message


def test_the_harness_is_not_killed_for_a_command_that_has_ended(rig, busy_disk):
    said, message = hit(rig, f"{QUICK % 'first'}; {QUICK % 'again'}; echo the harness lives", home=4 * MB)
    assert said == "the harness lives"
    assert "$HOME hit its cap of 4MB" in message


def test_the_command_that_writes_is_killed_though_earlier_ones_wrote_more(rig):
    earlier = "head -c 1G /dev/zero > /dev/null"
    said, _ = hit(rig, f"{earlier}; {SLOW}; code=$?; sleep 0.3; echo ended with $code", home=4 * MB)
    assert said == "ended with 137"


def test_the_harness_outlives_many_commands_that_are_killed(rig, busy_disk):
    script = f"for _ in 1 2 3 4 5; do {SLOW.replace('> ~', '>> ~')}; codes+=($?); sleep 0.2; done; echo ${{codes[@]}}"
    said, _ = hit(rig, script, home=MB)
    assert said == "137 137 137 137 137"


def test_emptying_the_home_clears_the_blame(rig, busy_disk):
    script = f"for _ in 1 2 3 4; do {QUICK % 'big'}; rm ~/big; sleep 0.4; done; echo the harness lives"
    said, _ = hit(rig, script, home=4 * MB)
    assert said == "the harness lives"


def test_a_first_program_that_keeps_starting_brief_writers_is_killed(rig, busy_disk):
    box = rig(limits=SandboxLimits(home=MB))
    ran = box.run("for n in {1..30}; do head -c 1M /dev/zero > ~/$n; sleep 0.25; done; echo finished")
    assert "finished" not in ran.out
    assert "$HOME hit its cap of 1MB" in box.sandbox.caps_hit()[0]
