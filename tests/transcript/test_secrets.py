import base64
import json
import textwrap
from urllib.parse import quote, quote_plus

import pytest
import re2
from hypothesis import given
from hypothesis import strategies as st

from omni.core.events import ToolCallEvent
from omni.core.images import Attachment
from omni.core.secret_words import ReadableSecret
from omni.core.tools import ToolCall
from omni.transcript.reader import read
from omni.transcript.secrets import Secrets
from omni.transcript.token_rules import RULES_FILE, TokenRule
from tests.support.transcripts import assistant, record, shell, user

VALUE = 'p@ss/w0rd+"long"?>~ value'
RUN = "aB3dE6gH9jK2mN5pQ8sT1vW4yZ7cF0iL3oR6uX9z"


def knowing(*values):
    secrets = Secrets()
    for value in values:
        secrets.add(value)
    return secrets


@pytest.mark.parametrize("encode", [str, quote, quote_plus, lambda v: quote(v, safe=""), lambda v: json.dumps(v)[1:-1]])
def test_a_known_value_goes_in_each_spelling(encode):
    assert knowing(VALUE).scrub(f"a={encode(VALUE)}&b") == "a=[redacted]&b"


@given(
    st.binary(max_size=70), st.binary(max_size=70), st.sampled_from(["b64encode", "urlsafe_b64encode", "encodebytes"])
)
def test_a_known_value_goes_from_base64_wherever_it_lies(before, after, encoder):
    text = getattr(base64, encoder)(before + VALUE.encode() + after).decode()
    clean = knowing(VALUE).scrub(text)
    start = len(before) * 4 // 3 + 2
    inside = text.replace("\n", "")[start : start + 28]
    assert not any(piece in clean.replace("\n", "") for piece in textwrap.wrap(inside, 14, break_on_hyphens=False))


def test_values_that_overlap_leave_no_end_behind():
    assert knowing("abcdefghij", "ghijklmnop").scrub("<abcdefghijklmnop>") == "<[redacted]>"


@pytest.mark.parametrize("before", ["", "KEY=", "\\n", "%3D", "\x1b[1m", "_"])
@pytest.mark.parametrize(
    "token",
    [
        *(prefix + RUN for prefix in ("sk-ant-api03-", "sk-proj-", "sk-", "ghp_", "glpat-", "sk_live_", "ya29.")),
        "github_pat_" + (RUN * 3)[:82],
        "xoxb-" + "1234567890123-9876543210987-" + RUN[:24],
        "npm_" + RUN[:36],
        "hf_" + "".join(filter(str.isalpha, RUN * 2))[:34],
        "AKIA" + "Q3ZW5RT7YU2PL4KD",
        "SG." + RUN[:22] + "." + (RUN * 2)[:43],
        "dop_v1_" + "0f1e2d3c4b5a6978" * 4,
        "AIza" + RUN[:35],
        f"eyJ{RUN}.eyJ{RUN}.{RUN}",
    ],
)
def test_a_token_goes_by_its_shape(before, token):
    assert Secrets().scrub(f"{before}{token} end") == f"{before}[redacted] end"


@pytest.mark.parametrize(
    "text",
    ["https://me:{}@host/x", "Authorization: Bearer {}", "Authorization: Basic {}", "aws_secret_access_key = {}"],
)
def test_a_credential_goes_by_its_label(text):
    assert Secrets().scrub(text.format(RUN)) == text.format("[redacted]")


@pytest.mark.parametrize("after", [", thanks", ".", ")", "&page=2", "</key>", "é"])
def test_a_token_goes_from_a_sentence_or_a_url(after):
    token = "AIza" + RUN[:35]
    assert Secrets().scrub(f"é {token},{token}{after}") == f"é [redacted],[redacted]{after}"


@pytest.mark.parametrize("password", ["s3c", "hunter2", "a/b+c/9Zq", "p@ss:w0rd", "sunshine"])
@pytest.mark.parametrize(
    "text",
    [
        "postgres://app:{}@db.internal:5432/shop and ada@example.com",
        '["redis://:{}@cache","ada@example.com"]',
        "jdbc:postgresql://db/shop?user=app&password={}&ssl=true",
        "jdbc:sqlserver://db;user=sa;password={};encrypt=true",
        '"Server=db;User Id=sa;Password={}"',
    ],
)
def test_a_password_goes_from_a_url_or_a_connection_string(text, password):
    assert Secrets().scrub(text.format(password)) == text.format("[redacted]")


def test_a_secret_in_a_readable_file_reaches_the_model_and_no_transcript():
    secrets = knowing(ReadableSecret(RUN))
    assert secrets.scrub_known(RUN) == RUN
    assert secrets.scrub(RUN) == "[redacted]"


@pytest.mark.parametrize("value", ["hunter2", ReadableSecret("webshop"), ReadableSecret("storefront")])
def test_a_short_or_wordlike_value_goes_only_where_it_stands_as_a_password(value):
    text = f"cd /srv/{value}\n     3\tDB_PASSWORD: {value}\n"
    assert knowing(value).scrub(text) == f"cd /srv/{value}\n     3\tDB_PASSWORD: [redacted]\n"


def test_every_rule_of_the_scanner_compiles():
    rules = [TokenRule(**rule) for rule in json.loads(RULES_FILE.read_text())["rules"]]
    assert len(rules) > 300
    for rule in rules:
        assert not list(rule.spans(b"ordinary text"))
        assert all(re2.compile(pattern) for pattern in [*rule.required, *rule.excluded])


@pytest.mark.parametrize("between", ["\n", "\n+", "\\n", "\r\n"])
def test_a_private_key_goes_and_its_lines_stay(between):
    lines = [
        "-----BEGIN RSA PRIVATE" + " KEY-----",
        RUN + RUN[:24],
        "+" + RUN,
        "Zm9vYmFy",
        "-----END RSA PRIVATE KEY-----",
    ]
    clean = Secrets().scrub(between.join(lines))
    assert RUN[:10] not in clean
    assert "Zm9vYmFy" not in clean
    assert len(clean.split(between)) == len(lines)


@pytest.mark.parametrize(
    "text",
    [
        "commit 9975628c1f0a4b7e8d2c3b4a5f6e7d8c9b0a1f2e",
        "toolu_01A09q90qw90lq917835lq9 call_9770041631cb3cd70cee87f2",
        "task-" + RUN,
        "sk-learn-is-not-a-key-at-all-just-a-long-name",
        "https://user:${TOKEN}@host and http://localhost:8080/a@b",
        "Authorization: Bearer $GITHUB_TOKEN",
        "docker://alpine:3.18@sha256:0a1b and file://C:/Users/ada@work and postgres://app:app@db",
        'url = f"postgres://{user}:{password}@{host}/db?password={password}"',
        "connect(host=host, password=password); heroku_key = read_the_key_from_the_settings_of_the_application",
        "short",
    ],
)
def test_ordinary_text_survives(text):
    assert knowing("short", "").scrub(text) == text


@given(st.lists(st.sampled_from([VALUE, "ghp_" + RUN, "[redacted]", "://a:", "@", " ", "\n", "é"])).map("".join))
def test_scrubbing_twice_changes_nothing_more(text):
    secrets = knowing(VALUE, "redacted")
    assert secrets.scrub(secrets.scrub(text)) == secrets.scrub(text)


def test_no_field_of_a_stored_event_holds_the_secret(repo):
    call = ToolCall.of("send", {"deep": [{RUN: f"x{RUN}"}]})
    events = [user(RUN), assistant("", reasoning=RUN, track="sub:1"), ToolCallEvent(call_id="c", tool=call)]
    path = record(repo, *events, *shell("d", f"echo {RUN}", RUN, reason=RUN), secrets=knowing(RUN), plan={"a": RUN})
    assert RUN not in path.read_text()
    assert list(read(path))[1].text == "[redacted]"


def test_a_secret_that_equals_an_id_or_a_fixed_word_does_not_break_the_format(repo):
    commit = "a" * 40
    secrets = knowing(commit, "assistant", "tool_call", "call_12345678")
    events = list(read(record(repo, assistant("hi"), *shell("call_12345678", "ls"), secrets=secrets, commit=commit)))
    assert (events[0].commit, events[1].role, events[2].call_id) == (commit, "assistant", "call_12345678")


def test_an_attachment_is_stored_as_its_hash(repo):
    path = record(repo, user("see", attachments=(Attachment(name="a.png", media_type="image/png", data="aGk="),)))
    (stored,) = list(read(path))[1].attachments
    assert (stored.data, stored.sha256[:8]) == ("", "8f434346")
