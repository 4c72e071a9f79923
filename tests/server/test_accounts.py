"""Signing in, limits, and the database's schema."""

import json
import re
import socket
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

import httpx
import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from omni.client.http import Refused
from omni.client.sdk import Client
from omni.core.errors import OmniError
from omni.server.db import Base, SessionRow, connect
from tests.support.repo import BIN
from tests.support.server import PASSWORD, Server, until


def test_an_invitation_works_once_and_omni_login_keeps_a_private_token(server, repo):
    link = server.admin.invite("ada")
    assert "10 characters" in repo.omni("login", link, stdin="short\n", code=1).stderr
    assert "as ada" in repo.omni("login", link, stdin=f"{PASSWORD}\r\n").stderr
    assert (repo.home / ".config/omni/servers.json").stat().st_mode & 0o777 == 0o600
    with pytest.raises(Refused, match="used or expired"):
        Client(server.url, "").sign_in(password=PASSWORD, code=link.partition("#")[2])
    ci = Client(server.url, repo.omni("login", server.url, "--ci", "nightly").stdout.strip())
    assert ci.call("GET", "/me") == {"name": "ada", "admin": False}
    with pytest.raises(Refused, match="cannot make another"):
        ci.make_token("forever")
    kept = Client(server.url, json.loads((repo.home / ".config/omni/servers.json").read_text())[server.url])
    repo.omni("login", server.url, "--logout", env={"OMNI_TOKEN": ci.token})
    assert ci.sessions() == []
    with pytest.raises(Refused, match="not signed in"):
        kept.sessions()
    repo.omni("login", server.url, "--user", "Ada", stdin=PASSWORD)
    stored = b"".join(path.read_bytes() for path in server.data.glob("omni.db*"))
    assert ci.token.encode() not in stored and PASSWORD.encode() not in stored
    server.admin.call("DELETE", "/users/ada")
    for attempt in (ci.sessions, lambda: Client(server.url, "").sign_in("ada", PASSWORD)):
        with pytest.raises(Refused):
            attempt()


def test_an_administrator_gets_no_code_for_an_account_in_use(server):
    assert "#" in server.admin.invite("settled")  # An invitation that nobody has used can be made again.
    settled = server.user("settled")
    with pytest.raises(Refused, match="`settled` has an account"):
        server.admin.invite("settled")
    assert server.admin.invite("settled", admin=True) == server.url and settled.call("GET", "/me")["admin"]
    server.admin.call("DELETE", "/users/settled")
    assert server.admin.invite("settled") == server.url
    with pytest.raises(Refused, match="`settled` has an account"):
        server.admin.invite("settled")


def test_a_reset_on_the_servers_machine_ends_earlier_sign_ins_but_not_ci_tokens(server):
    before, after = server.user("forgetful"), Client(server.url, "")
    ci = Client(server.url, before.make_token("nightly").secret)
    link = server.place.omni("serve", "--data", server.data, "--port", server.port, "--reset", "Forgetful").stdout
    after.sign_in(password=f"new {PASSWORD}", code=link.strip().removeprefix(f"{server.url}/invite#"))
    assert after.sessions() == ci.sessions() == []
    for attempt in (before.sessions, lambda: before.sign_in("forgetful", PASSWORD)):
        with pytest.raises(Refused):
            attempt()


def test_a_cookie_changes_nothing_from_another_site(server):
    with server.http() as browser:
        signed = browser.post("/v1/login", json={"name": "other", "password": PASSWORD, "cookie": True})
        assert "httponly" in signed.headers["set-cookie"].lower() and not signed.json()["secret"]
        assert browser.get("/v1/me").json()["name"] == "other"
        for headers, status in [
            ({}, 403),
            ({"X-Omni-CSRF": "1", "Origin": "https://elsewhere.example"}, 403),
            ({"X-Omni-CSRF": "1", "Origin": server.url}, 204),
        ]:
            assert browser.post("/v1/logout", headers=headers).status_code == status
        assert browser.get("/v1/me").status_code == 401


def test_guessing_passwords_is_limited(server):
    with server.http() as http:
        codes = [http.post("/v1/login", json={"name": "guessed", "password": "x"}).status_code for _ in range(21)]
    assert codes[0] == 401 and 429 in codes


def test_a_large_body_is_refused(server, owner):
    with server.http(owner) as http:
        assert http.post("/v1/tokens", json={"label": "x" * (1 << 20)}).status_code == 413
        assert http.post("/v1/tokens", content=iter([b" " * (1 << 19)] * 3)).status_code == 413


def test_metrics_are_in_prometheus_format(server, owner):
    from prometheus_client.parser import text_string_to_metric_families

    with server.http(owner) as http:
        families = {family.name: family for family in text_string_to_metric_families(http.get("/metrics").text)}
    assert len(families["omni_sessions"].samples) == 6


@pytest.fixture(scope="module")
def federated(tmp_path_factory):
    folder = tmp_path_factory.mktemp("federated")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    issuer, log = f"http://127.0.0.1:{port}", folder / "provider.log"
    command = [BIN / "oidc-provider-mock", "--port", str(port), "--require-nonce", "true"]
    flags = ["--oidc-issuer", issuer, "--oidc-domain", "Example.com", "--rate", 40]
    flags += ["--proxy-header", "X-User", "--proxy-from", "127.0.0.2/32"]
    with log.open("w") as output, subprocess.Popen(command, env={}, stdout=output, stderr=output) as provider:
        try:
            with Server(folder, *flags, env={"OMNI_OIDC_SECRET": "fake-secret"}) as server:
                until(lambda: "running on" in log.read_text())
                server.issuer = issuer
                yield server
        finally:
            provider.kill()


@pytest.mark.parametrize(
    ("email", "verified", "status"),
    [("Bo@example.com", True, 200), ("bo@example.com.evil.example", True, 403), ("cy@example.com", False, 403)],
)
def test_oidc_takes_verified_addresses_of_listed_domains(federated, email, verified, status):
    with federated.http(follow_redirects=True) as browser:
        browser.put(f"{federated.issuer}/users/subject", json={"email": email, "email_verified": verified})
        page = browser.post(browser.get("/v1/login/code").url, data={"sub": "subject"})
        assert page.status_code == status, page.text
        if status == 200:
            assert Client(federated.url, "").sign_in(code=re.search(r"omni_\S+", page.text)[0]).user == "bo@example.com"


def test_an_address_that_single_sign_on_vouches_for_gets_no_code(federated):
    assert {federated.admin.invite(name) for name in ("new@example.com", "new@proxied.example")} == {federated.url}
    assert "#" in federated.admin.invite("robot")


def test_an_oidc_callback_that_this_browser_did_not_start_is_refused(federated):
    with federated.http() as browser, federated.http() as victim:
        callback = browser.post(browser.get("/v1/oidc/start").headers["location"], data={"sub": "subject"})
        assert victim.get(callback.headers["location"]).status_code == 401


def test_the_proxys_header_counts_only_from_the_proxy_and_each_user_has_a_rate(federated):
    transport, named = httpx.HTTPTransport(local_address="127.0.0.2"), {"X-User": "di@example.com"}
    with federated.http() as direct, federated.http(transport=transport) as proxy:
        assert direct.get("/v1/me", headers=named).status_code == 401
        assert proxy.get("/v1/me", headers=named).json()["name"] == "di@example.com"
        assert proxy.post("/v1/tokens", headers=named, json={"label": "x"}).status_code == 403
        refused = until(lambda: (answer := proxy.get("/v1/me", headers=named)).status_code == 429 and answer)
        assert int(refused.headers["retry-after"]) <= 60
        assert proxy.get("/v1/me", headers={"X-User": "ed@example.com"}).status_code == 200


def test_behind_the_proxy_each_visitor_has_a_rate_of_their_own(federated):
    with federated.http(transport=httpx.HTTPTransport(local_address="127.0.0.2")) as proxy:

        def status(forwarded):
            return proxy.get("/v1/login", headers={"X-Forwarded-For": forwarded}).status_code

        assert 429 in [status(f"claimed-{n}, 192.0.2.1") for n in range(82)]
        assert status("192.0.2.2") == 200


def test_a_database_of_the_first_schema_opens_and_matches_the_models(tmp_path):
    with closing(sqlite3.connect(tmp_path / "old.db")) as old:
        old.executescript(Path(__file__).with_name("schema-1.sql").read_text())
    for name, sessions in (("old.db", ["admin"]), ("new.db", [])):
        with connect(tmp_path / name) as db:
            assert compare_metadata(MigrationContext.configure(db.connection()), Base.metadata) == []
            assert [row.owner for row in db.query(SessionRow)] == sessions


def test_a_damaged_or_newer_database_is_explained(tmp_path):
    (tmp_path / "damaged.db").write_text("Not a database. " * 100)
    with connect(tmp_path / "newer?.db") as db:
        db.connection().exec_driver_sql("UPDATE alembic_version SET version_num = '9999'")
        db.commit()
    for name, words in (("damaged.db", "is not a database"), ("newer?.db", "a newer omni")):
        with pytest.raises(OmniError, match=words):
            connect(tmp_path / name)


def test_a_second_server_on_the_same_data_is_refused(server):
    assert "another server" in server.place.omni("serve", "--port", 0, "--data", server.data, code=1).stderr
