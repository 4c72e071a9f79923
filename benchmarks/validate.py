"""`omni validate` on many agent images, beside Omnigent only loading the same images. Each run is a fresh process."""

import re
import shutil
import subprocess
import sys
import tempfile
from itertools import count
from pathlib import Path

from benchmarks.common import best, peer_run, report

IMAGE = """\
spec_version: 1
name: agent_{n}
description: Looks after service {n}.
executor:
  type: omnigent
  model: claude-sonnet-4-6
  config:
    harness: claude-sdk
os_env:
  type: caller_process
  cwd: .
  sandbox:
    type: linux_bwrap
    write_paths: [services/{n}]
    egress_rules:
      - GET api.github.com/repos/acme/service-{n}/**
guardrails:
  policies:
    budget:
      type: function
      function:
        path: omnigent.policies.builtins.cost.cost_budget
        arguments:
          max_cost_usd: {n}.5
    blast_radius:
      type: function
      function:
        path: omnigent.policies.builtins.orchestration.blast_radius
        arguments:
          gate_pushes: true
    no_deploy:
      type: function
      function:
        path: omnigent.policies.builtins.cel.cel_policy
        arguments:
          expression: >
            event.type == "tool_call" && event.data.name == "deploy_{n}"
            ? {{"result": "DENY"}} : {{"result": "ALLOW"}}
          reason: Service {n} is deployed by its pipeline.
"""
PEER_LOAD = """
import pathlib
from omnigent.spec import load
specs = [load(path) for path in sorted(pathlib.Path("agents").iterdir())]
assert [len(spec.guardrails.policies) for spec in specs] == [3] * 200
"""


def repository(root, images):
    subprocess.run(["git", "init", "-q", root], check=True)
    for n in range(images):
        folder = root / "agents" / f"agent_{n}"
        folder.mkdir(parents=True)
        (folder / "config.yaml").write_text(IMAGE.format(n=n))
        (folder / "AGENTS.md").write_text(f"You look after service {n}. Keep each change small and tested.\n" * 10)
    return root


def validate(root, images):
    # Through the peer's launcher, so that both pay for the same namespaces.
    done = peer_run(Path(sys.executable).with_name("omni"), "validate", cwd=root)
    assert re.fullmatch(rf"Checked {images} agents?: no problems.\n", done.stdout), done.stdout


def first_time(root, images):
    shutil.rmtree(root / ".git" / "omni", ignore_errors=True)
    validate(root, images)


def after_an_edit(root, edit):
    (root / "agents/agent_7/config.yaml").write_text(IMAGE.format(n=7).replace("deploy_7", f"release_{edit}"))
    validate(root, 200)


def main():
    with tempfile.TemporaryDirectory() as scratch:
        small, large = repository(Path(scratch, "small"), 200), repository(Path(scratch, "large"), 2000)
        peer, edits = best(lambda: peer_run("python", "-c", PEER_LOAD, cwd=small)), count()
        first = best(lambda: first_time(small, 200))
        report("validate 200 images, the first time", first, peer, target=1)
        report("validate 200 images, after one edit", best(lambda: after_an_edit(small, next(edits))), peer, target=0.5)
        single = repository(Path(scratch, "single"), 1)
        report("  the floor of both, a single image", best(lambda: first_time(single, 1)), peer)
        many = best(lambda: first_time(large, 2000), runs=2)
        report("validate 2,000 images, the first time", many, first, against="200 images", target=10)


if __name__ == "__main__":
    main()
