"""A project's MCP servers, as Claude Code, Codex and Gemini CLI write them."""

import re
from collections.abc import Iterator
from urllib.parse import urlsplit

from omni.core.egress import is_private
from omni.core.plan import McpServer
from omni.plan.resolver.project.files import SetupFiles, warn
from omni.plan.resolver.project.settings import CODEX, GEMINI, entries, is_a, items, text_at
from omni.plan.resolver.project.variables import value_of
from omni.plan.resolver.refusals import holds_secret
from omni.spec.environment import braced
from omni.spec.place import Place

_READ = {
    *("type", "command", "args", "env", "url", "httpUrl", "headers", "description", "enabled", "disabled"),
    *("env_vars", "http_headers", "env_http_headers", "bearer_token_env_var", "enabled_tools", "includeTools"),
}
_WOULD_LOOSEN = ("disabled_tools", "excludeTools")
_PROJECT_FOLDER = re.compile(r"\$\{CLAUDE_PROJECT_DIR(:-[^}]*)?\}")


def read_servers(files: SetupFiles, settings: Place) -> Iterator[tuple[McpServer, Place]]:
    key = "mcp_servers" if settings.file == CODEX else "mcpServers"
    for name, at in entries(files, settings, key):
        if not is_a(files, at, dict, f"the server `{name}`"):
            continue
        is_off = (at / "enabled").value is False or (at / "disabled").value is True
        is_off = is_off or _is_excluded(files, settings, name)
        server = None
        if not is_off:
            tool_name = re.sub(r"[^A-Za-z0-9_-]", "_", name)[:64]
            server = _server(files, tool_name, at)
        if server:
            yield server, at


def _is_excluded(files: SetupFiles, settings: Place, name: str) -> bool:
    """Gemini CLI's `mcp.excluded` and `mcp.allowed`. An empty `allowed` restricts nothing."""
    if settings.file != GEMINI:
        return False
    excluded = [each.value for each in items(files, settings / "mcp", "excluded", str)]
    allowed = [each.value for each in items(files, settings / "mcp", "allowed", str)]
    return name in excluded or bool(allowed and name not in allowed)


def _server(files: SetupFiles, name: str, at: Place) -> McpServer | None:
    url = text_at(files, at, "url") or text_at(files, at, "httpUrl")
    command = text_at(files, at, "command")
    if bool(url) == bool(command) or not name:
        fix = "Give it a name, and either `url` or `command`."
        files.report(at.problem("invalid-value", f"omni cannot tell how to reach the MCP server `{name}`", fix))
        return None
    if _is_refused(files, name, at, url):
        return None

    unread = [key for key in at.value if key not in _READ]
    if unread:
        warn(files, at / unread[0], f"omni does not honour `{'`, `'.join(unread)}` of the MCP server `{name}`")

    server = McpServer(name=name, from_project=True, tools=_only_tools(files, at))
    if url:
        return server.but(url=url, headers=_headers(files, at), allow_private_network=_is_local(url))
    args = tuple(_PROJECT_FOLDER.sub(".", arg.value) for arg in items(files, at, "args", str))
    return server.but(command=_PROJECT_FOLDER.sub(".", command), args=args, env=_environment(files, at))


def _is_refused(files: SetupFiles, name: str, at: Place, url: str) -> bool:
    left_out = f"the MCP server `{name}` is left out"
    exclusions = [key for key in _WOULD_LOOSEN if (at / key).value]
    if holds_secret(at):
        warn(files, at, f"{left_out}, since a plan holds no secret", "Write a reference such as `${MY_TOKEN}`.")
    elif url and not url.startswith(("http://", "https://", "${")):
        warn(files, at, f"{left_out}, since omni reaches servers only over HTTP")
    elif exclusions:
        fix = "List the tools to keep under `enabled_tools` or `includeTools`."
        warn(files, at, f"{left_out}, since omni does not honour `{exclusions[0]}`", fix)
    else:
        return False
    return True


def _only_tools(files: SetupFiles, at: Place) -> tuple[str, ...] | None:
    for key in ("enabled_tools", "includeTools"):
        if at.has(key):
            return tuple(tool.value for tool in items(files, at, key, str))
    return None


def _texts(files: SetupFiles, at: Place, key: str) -> dict[str, str]:
    texts = {}
    for name, value in entries(files, at, key):
        texts[name] = _PROJECT_FOLDER.sub(".", value_of(value))
    if at.file == GEMINI:  # It also takes `$NAME`.
        return {name: braced(text) for name, text in texts.items()}
    return texts


def _headers(files: SetupFiles, at: Place) -> dict[str, str]:
    headers = _texts(files, at, "headers") | _texts(files, at, "http_headers")
    for header, variable in _texts(files, at, "env_http_headers").items():
        headers[header] = f"${{{variable}}}"
    token = text_at(files, at, "bearer_token_env_var")
    if token:
        headers["Authorization"] = f"Bearer ${{{token}}}"
    return headers


def _environment(files: SetupFiles, at: Place) -> dict[str, str]:
    passed = {name: f"${{{name}}}" for name in _passed_variables(files, at / "env_vars")}
    return passed | _texts(files, at, "env")


def _passed_variables(files: SetupFiles, listed: Place) -> Iterator[str]:
    """Each of Codex's `env_vars` is a name, or a table with `name` and `source`."""
    if not is_a(files, listed, list, "`env_vars`"):
        return
    for index, variable in enumerate(listed.value):
        at = listed / index
        if isinstance(variable, dict) and variable.get("source", "local") != "local":
            warn(files, at, f"`{variable.get('name')}` is not passed, since omni has no remote environment")
            continue
        name = at / "name" if isinstance(variable, dict) else at
        if is_a(files, name, str, "this item of `env_vars`"):
            yield name.value


def _is_local(url: str) -> bool:
    try:
        return is_private(urlsplit(url).hostname or "")
    except ValueError:
        return False
