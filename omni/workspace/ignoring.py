"""Tells which files are ignored, without starting git for each further edit of a file that is not."""

import os
import time
from collections.abc import Collection, Iterator

from omni.core.folders import config_home
from omni.workspace.entries import parents, prefix_of
from omni.workspace.folder import CLOCK_TICK_NS
from omni.workspace.tracked import Tracked

_MOST_REMEMBERED = 100
"""For more paths at once, git is quicker than a look at the files of their rules."""

type RuleVersions = dict[str, tuple[int, int]]
"""The inode and the time of the last change, for each file of rules that exists."""


class IgnoredFiles:
    """Git's word that a file is not ignored holds until one of the files of its rules changes."""

    def __init__(self, tracked: Tracked) -> None:
        self._tracked = tracked
        self._passed: dict[str, RuleVersions] = {}

    def among(self, paths: Collection[str]) -> set[str]:
        if len(paths) > _MOST_REMEMBERED:
            return self._tracked.ignored(paths)

        # Another change within the same tick of the clock could leave a file's time as it is.
        settled_before = time.time_ns() - CLOCK_TICK_NS
        rules = {path: self._versions_of_rules(path) for path in paths}
        doubtful = [path for path in paths if self._passed.get(path) != rules[path]]
        ignored = self._tracked.ignored(doubtful)

        for path in doubtful:
            is_settled = all(changed < settled_before for _, changed in rules[path].values())
            if is_settled and path not in ignored:
                self._passed[path] = rules[path]
        return ignored

    def _versions_of_rules(self, path: str) -> RuleVersions:
        versions = {}
        for file in self._files_of_rules(path):
            try:
                status = os.stat(file)
            except OSError:
                continue
            versions[file] = (status.st_ino, status.st_ctime_ns)
        return versions

    def _files_of_rules(self, path: str) -> Iterator[str]:
        """`info/exclude` is not among them, since git is given a copy from the start of the run."""
        repo = self._tracked.repo
        for folder in ("", *parents(path)):
            yield f"{repo.checkout.root}/{prefix_of(folder)}.gitignore"

        users = repo.settings.get("core.excludesfile", f"{config_home()}/git/ignore")
        yield os.path.join(repo.checkout.root, os.path.expanduser(users))
