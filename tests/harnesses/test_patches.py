"""Each use of another package's private parts still does what it is for. A patch is global, so it gets a process."""

import asyncio
import json
import subprocess
import sys

from omni.core import patches
from tests.support.model_server import ModelServer

MODEL = """
from pydantic import BaseModel
from omni.core import patches

def define():
    class Model(BaseModel, use_attribute_docstrings=True):
        field: int
        "Described."
    return Model

before = define()
"""


def printed(tmp_path, code):
    (tmp_path / "program.py").write_text(code)
    return subprocess.run([sys.executable, tmp_path / "program.py"], capture_output=True, text=True).stdout.split()


def test_a_model_is_built_on_first_use(tmp_path):
    code = "patches.build_pydantic_models_on_first_use()\nafter = define()\n"
    code += "print(before.__pydantic_complete__, after.__pydantic_complete__, after(field='1').field)"
    assert printed(tmp_path, MODEL + code) == ["True", "False", "1"]


DATACLASSES = """
import dataclasses, inspect, pickle

@dataclasses.dataclass(frozen=True, order=True, slots=True)
class Point:
    "Described."
    x: int
    tags: list = dataclasses.field(default_factory=list, compare=False)

class Named(Point):
    def __init__(self):
        super().__init__(2)

print(Named(), Point(1) == Point(1), Point(1) < Point(2), len({Point(1), Point(1)}), inspect.signature(Point))
print(pickle.loads(pickle.dumps(Point(3))), dataclasses.replace(Point(1), x=4))
for mistake in (lambda: Point(), lambda: setattr(Point(1), "x", 2)):
    try:
        mistake()
    except Exception as error:
        print(repr(error))
"""


def test_a_dataclass_works_the_same_with_its_methods_compiled_on_first_use(tmp_path):
    patched = printed(tmp_path, "from omni.core import patches\npatches.speed_up_imports()\n" + DATACLASSES)
    assert patched == printed(tmp_path, DATACLASSES) and "FrozenInstanceError" in "".join(patched)


def test_a_module_that_is_imported_on_use_gives_what_it_would_have(tmp_path):
    code = "import sys\nfrom omni.harnesses.lazy_packages import import_on_use\nimport_on_use('importlib.metadata')\n"
    code += "import importlib.metadata\nprint('email' in sys.modules, importlib.metadata.metadata('pytest')['Name'])"
    assert printed(tmp_path, code) == ["False", "pytest"]


def test_the_acp_client_loads_without_the_sdks_models(tmp_path):
    code = (
        "import sys\nfrom omni.harnesses import acp\nprint(acp._import_client().__name__, 'acp.schema' in sys.modules)"
    )
    assert printed(tmp_path, code) == ["AcpClient", "False"]


def test_pydantic_looks_for_no_plugin(tmp_path):
    code = "import sys\nfrom omni.core import patches\npatches.skip_pydantic_plugins()\n" + MODEL
    code += "print(before(field='1').field, 'importlib.metadata' in sys.modules)"
    assert printed(tmp_path, code) == ["1", "False"]


def test_only_aiohttp_goes_without_the_default_authorities(tmp_path):
    code = "import os, ssl, certifi\nfrom omni.core import patches\nos.environ['SSL_CERT_FILE'] = certifi.where()\n"
    code += "patches.skip_aiohttp_default_authorities()\nfrom aiohttp.connector import _SSL_CONTEXT_VERIFIED\n"
    code += "for each in (_SSL_CONTEXT_VERIFIED, ssl.create_default_context()):\n"
    code += "    print(bool(each.get_ca_certs()), each.verify_mode.name)"
    assert printed(tmp_path, code) == ["False", "CERT_REQUIRED", "True", "CERT_REQUIRED"]


def test_the_claude_sdk_loads_without_the_mcp_sdk(tmp_path):
    code = "import sys\nfrom omni.harnesses import registry\nregistry.get('claude-sdk').executor(None)\n"
    code += "import claude_agent_sdk._internal.query\nprint('loaded', *sys.modules.keys() & {'mcp', 'jsonschema'})"
    assert printed(tmp_path, code) == ["loaded"]


def test_a_package_that_loads_on_use_gives_what_it_would_have(tmp_path):
    files = {
        "__init__.py": "from .a import (\n    one,  # Not (two)\n)\nfrom .b import two as second\nown = one + 2\n",
        "a.py": "one = 1",
        "b.py": "two = 2",
        "c.py": "four = 4",
    }
    (tmp_path / "sdk").mkdir()
    for name, text in files.items():
        (tmp_path / "sdk" / name).write_text(text)

    code = "import sys\nfrom omni.harnesses.lazy_packages import load_on_use\nload_on_use('sdk')\nimport sdk\n"
    code += "print(sdk.one, sdk.c.four, 'sdk.b' in sys.modules, sdk.second, sdk.own, hasattr(sdk, 'absent'))"
    assert printed(tmp_path, code) == ["1", "4", "False", "2", "3", "False"]


def test_loading_the_harnesses_patches_nothing_and_imports_no_sdk(tmp_path):
    code = "import sys\nfrom omni.harnesses import registry\nfor name in registry.BUILTIN: registry.get(name)\n"
    code += "after = define()\nprint(after.__pydantic_complete__, after.model_fields['field'].description)\n"
    code += "print(*sys.modules.keys() & {'acp', 'agents', 'claude_agent_sdk', 'h11', 'libtmux', 'openai'})"
    assert printed(tmp_path, MODEL + code) == ["True", "Described."]


def test_a_history_that_is_sent_unchecked_arrives_whole():
    import httpx
    from openai import AsyncOpenAI

    history = [{"role": "user", "content": "Hello", "unknown": [1]}]

    async def ask(url):
        async with AsyncOpenAI(
            base_url=f"{url}/v1", api_key="key", http_client=httpx.AsyncClient(trust_env=False)
        ) as client:
            patches.send_history_unchecked(client.chat.completions, "messages")
            await client.chat.completions.create(model="model", messages=history)

    with ModelServer() as server:
        asyncio.run(ask(server.url))
    assert json.dumps(server.requests[0].body["messages"]) == json.dumps(history)


def test_openssl_is_reached_behind_a_connection():
    from OpenSSL import SSL

    library, handle = patches.openssl_behind(SSL.Connection(SSL.Context(SSL.TLS_CLIENT_METHOD)))
    assert library.X509_VERIFY_PARAM_set1_host(library.SSL_get0_param(handle), b"example.com", 11) == 1
