"""Every place where omni changes another package, or uses a private part of one.

The changes save time. Those that last are made only in omni's own processes, the command and the sandboxed worker:
importing omni changes nothing in a user's program. `tests/harnesses/test_patches.py` fails when a new release moves
what is used here.  Three other mechanisms stand with the harnesses that need them: `lazy_packages.py` defers a
package's imports through Python's public import hooks, and `hermes.py` and `node_edits.py` edit a vendor's program
inside its own process.
"""

import sys
from collections.abc import Callable
from functools import cache, cached_property, partial
from importlib import import_module
from types import ModuleType
from typing import Any


def speed_up_imports() -> None:
    """What the command and the worker both do first."""
    compile_dataclass_methods_on_first_use()
    compile_each_annotation_once()
    skip_pydantic_plugins()


def skip_pydantic_plugins() -> None:
    """To look for plugins, pydantic reads every installed package. It would show them all that it validates, too."""
    _replace_module("pydantic.plugin._loader", get_plugins=tuple)


def compile_dataclass_methods_on_first_use() -> None:
    """Python 3.12 compiles up to six methods for each dataclass, and a command calls few. Later Pythons are left alone.

    It affects the classes that are defined afterwards.
    """
    dataclasses = vars(import_module("dataclasses"))
    create = dataclasses.get("_create_fn")
    if create:
        dataclasses["_create_fn"] = partial(_UncompiledMethod, create)


def compile_each_annotation_once() -> None:
    """`typing` compiles each annotation that is a string, and the libraries repeat the same few a thousand times."""
    vars(import_module("typing"))["compile"] = cache(compile)


class _UncompiledMethod:
    """Stands in a class until it is first looked up, and then puts the real method in its own place."""

    def __init__(self, create: Callable[..., Any], name: str, *source: object, **context: object) -> None:
        self.__name__ = name
        self._create = partial(create, name, *source, **context)

    @cached_property
    def _function(self) -> Any:
        return self._create()

    def __call__(self, *args: object) -> object:
        """`__repr__` is called from a wrapper, and never looked up."""
        return self._function(*args)

    def __get__(self, instance: object, owner: type) -> object:
        for base in owner.__mro__:
            if vars(base).get(self.__name__) is self:
                self._function.__qualname__ = f"{base.__qualname__}.{self.__name__}"
                setattr(base, self.__name__, self._function)
        return self._function.__get__(instance, owner)


def keep_mcp_out_of_claude_sdk() -> None:
    """Has the Claude Agent SDK give MCP messages straight to a server's `instance`, which must be a `ToolServer`.

    The SDK would pass them through the MCP SDK, which takes twice as long to import as Claude Code takes to start.
    """
    _replace_module("claude_agent_sdk._internal.sdk_mcp_bridge", SdkMcpBridge=lambda name, server: server)


@cache
def skip_aiohttp_default_authorities() -> None:
    """As it is imported, aiohttp loads the system's authorities twice, which takes a third of its time.

    omni gives each request its own authorities. A request with none would now trust no server.
    """
    context_class = import_module("ssl").SSLContext
    walk_stack = import_module("traceback").walk_stack
    load = context_class.set_default_verify_paths

    def load_unless_for_aiohttp(context: object) -> None:
        callers = [frame.f_globals.get("__name__") for frame, _ in walk_stack(sys._getframe())]
        if "aiohttp.connector" not in callers:
            load(context)

    context_class.set_default_verify_paths = load_unless_for_aiohttp


def import_pyseccomp(library: str) -> Any:
    """Tells it the name of libseccomp. To find that, it would run `ldconfig`, or even a `gcc` from `PATH`."""
    search = vars(import_module("ctypes.util"))
    find_library = search["find_library"]
    search["find_library"] = {"seccomp": library, "c": None}.get  # None stands for what this process has loaded.
    try:
        return import_module("pyseccomp")
    finally:
        search["find_library"] = find_library


def hide_package(name: str) -> None:
    """Makes an optional package look as if it were not installed."""
    modules: dict[str, Any] = sys.modules
    modules[name] = None


def _replace_module(name: str, **contents: object) -> None:
    """It affects later imports, and itself imports nothing."""
    module = ModuleType(name)
    vars(module).update(contents)
    sys.modules[name] = module


def build_pydantic_models_on_first_use() -> None:
    """A vendor's SDK defines hundreds of models, and a session uses a few. It affects those defined afterwards."""
    import_module("pydantic.main").BaseModel.model_config["defer_build"] = True


def send_history_unchecked(api: Any, history_key: str) -> None:
    """Makes one API of one OpenAI client send its history as it is.

    The client would check the whole history against its types at every step, though it is plain JSON already.
    """
    checked_create = api.create

    def create(**arguments: Any) -> Any:
        arguments["extra_body"] = {history_key: arguments[history_key]}
        arguments[history_key] = []
        return checked_create(**arguments)

    api.create = create


def openssl_behind(connection: Any) -> tuple[Any, Any]:
    """The OpenSSL library and handle of a pyOpenSSL connection, which has no call of its own to check a host's name."""
    return import_module("OpenSSL.SSL")._lib, connection._ssl
