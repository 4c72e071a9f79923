"""What `github_policy` lets through, whether a request is seen as a command, an MCP call or on the wire."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

from omni.core.model import Frozen, Json

_ADDRESS = re.compile(
    r"(?:[a-z+]+://(?:[^/#?\\]*@)?(?P<url>[\w.-]+)(?::\d+)?/|(?:[^/@:]+@)?(?P<scp>[\w.-]+):/?|(?P<bare>[^/:]+\.[^/:]+)/)?"
    r"(?P<repo>[\w*-][\w.*-]*/[\w.*-]+?)(?:\.git)?/?"
)
READS = ("GET", "HEAD", "OPTIONS")
_GITHUB = ("github.com", "www.github.com", "ssh.github.com", "api.github.com")


@dataclass(frozen=True)
class Access:
    repo: str | None
    """As `repo_of` gives it; None when it is not known."""
    write: bool = False
    ref: str | None = ""
    """The `refs/heads/…` or `refs/tags/…` that a write moves. Empty when it moves none, None when that is not known."""
    force: bool = False
    destructive: bool = False
    mutation: str = ""
    """Its name in the GraphQL API, where the proxy sees it."""


class Limits(Frozen, extra="ignore"):
    """A `github_policy` rule's parameters."""

    read_all: bool = True
    read_repos: tuple[str, ...] | None = None
    write_repos: tuple[str, ...] | None = None
    write_branches: tuple[str, ...] | None = None
    allow_destructive: bool = False
    deny_tag_push: bool = True
    deny_force_push: bool = True
    graphql_mutations: tuple[str, ...] | None = None

    def refusal(self, access: Access) -> str:
        """Why this is not allowed, whatever its unknown parts turn out to be. Empty when it may be."""
        if not access.write:
            readable = (*(self.read_repos or ()), *(self.write_repos or ()))
            allowed = self.read_all or access.repo is None or _listed(access.repo, readable)
            return "" if allowed else f"{access.repo} is not in read_repos."
        if access.mutation and self.graphql_mutations is not None and access.mutation not in self.graphql_mutations:
            return f"{access.mutation} is not in graphql_mutations."
        if access.force and self.deny_force_push:
            return "Force pushes are not allowed."
        if access.destructive and not self.allow_destructive:
            return "Deleting on GitHub is not allowed."
        if not self.write_repos or (access.repo is not None and not _listed(access.repo, self.write_repos)):
            return f"{access.repo or 'The repository'} is not in write_repos."
        if access.ref and access.ref.startswith("refs/tags/"):
            return "Pushing tags is not allowed." if self.deny_tag_push else ""
        branch = (access.ref or "").removeprefix("refs/heads/")
        if branch and self.write_branches and not any(fnmatchcase(branch, glob) for glob in self.write_branches):
            return f"The branch {branch} is not in write_branches."
        return ""

    def doubt(self, access: Access) -> str:
        """What would have to be known to allow this. Where nobody can be asked, it is a refusal."""
        if access.repo is None and (access.write or not self.read_all):
            return "The repository cannot be told."
        if access.write and access.ref is None and (self.write_branches or self.deny_tag_push):
            return "The branch cannot be told."
        return ""


def repo_of(address: str) -> str | None:
    """`owner/name` in lower case, from a URL or a name. A repository on another host is `host/owner/name`."""
    found = _ADDRESS.fullmatch(address.lower())
    if not found or ".." in found["repo"].split("/"):
        return None
    host = found["url"] or found["scp"] or found["bare"]
    return found["repo"] if host in (None, *_GITHUB) else f"{host}/{found['repo']}"


def api_accesses(method: str, path: str, fields: Json) -> list[Access]:
    """What a request to the REST or GraphQL API does. `path` is normalised; `fields` are those of its body."""
    path = re.sub(r"^api/(v3/|uploads/)?", "", path.partition("?")[0].strip("/"))
    if path == "graphql":
        return [Access(None, write=re.search(r"\bmutation\b", str(fields.get("query", "mutation"))) is not None)]
    found = re.fullmatch(r"repos/([^/]+/[^/]+)/?(.*)", path)
    repo, rest = (repo_of(found[1]), found[2]) if found and ".." not in path.split("/") else (None, "")
    if method.upper() in READS:
        return [Access(repo)]
    force = rest.startswith("git/refs") and str(fields.get("force", False)).lower() != "false"
    return [Access(repo, True, ref, force, destructive=method.upper() == "DELETE") for ref in _moved(rest, fields)]


def _moved(path: str, fields: Json) -> list[str | None]:
    """The refs that a write to this path of a repository moves."""

    def branch(field: str) -> str | None:
        return f"refs/heads/{fields[field]}" if fields.get(field) else None

    if path.startswith("git/refs"):
        return [path.removeprefix("git/") if path != "git/refs" else str(fields.get("ref", "")) or None]
    if path.startswith("contents/") or path in ("merges", "merge-upstream"):
        return [branch("base" if path == "merges" else "branch")]
    if named := re.fullmatch(r"branches/(.+?)/(rename|protection.*)", path):
        return [f"refs/heads/{named[1]}", branch("new_name") if path.endswith("/rename") else ""]
    publishes_draft = re.fullmatch(r"releases/\d+", path) and str(fields.get("draft")).lower() == "false"
    if path == "releases" or publishes_draft:
        return [f"refs/tags/{fields.get('tag_name', '')}"]
    return [None if re.fullmatch(r"pulls/\d+/(merge|merge-async|update-branch)", path) else ""]


def _listed(repo: str, names: Sequence[str]) -> bool:
    globs = [repo_of(name) or name for name in names]
    return any(fnmatchcase(repo, glob) and repo.count("/") == glob.count("/") for glob in globs)
