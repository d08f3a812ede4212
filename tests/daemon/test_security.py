import time

import httpx
import pytest

from ridgewatch.settings import Settings, StartError, read_token
from ridgewatch.store.database import Database, parse_url
from ridgewatch.web.errors import Refusal
from ridgewatch.web.guard import COOKIE, Guard
from tests.servers import Daemon, free_port

TOKEN, INGEST_TOKEN = "operator-s3cret", "sender-s3cret"
EVENT = {"model": "a", "input_tokens": 10, "output_tokens": 5, "latency_s": 1.0}
OPEN = {"/healthz", "/readyz", "/metrics"}
INGEST = {"/v1/events/{monitor}", "/v1/traces", "/v1/litellm"}


@pytest.fixture(scope="module")
def guarded(tmp_path_factory, postgres):
    folder = tmp_path_factory.mktemp("guarded")
    (folder / "ingest-token").write_text(INGEST_TOKEN + "\n")
    (folder / "url").write_text(postgres.create().replace("@", ":s3cret@"))
    env = {"RIDGEWATCH_TOKEN": TOKEN, "RIDGEWATCH_INGEST_TOKEN_FILE": "ingest-token"}
    with Daemon(folder, env=env, args=["--database-file", "url"]) as daemon:
        yield daemon
        assert "postgres:***@" in daemon.log() and "s3cret" not in daemon.log()


@pytest.fixture
def visitor(guarded):
    with httpx.Client(base_url=guarded.url, trust_env=False) as client:
        yield client


def test_every_route_asks_for_the_right_token(guarded, visitor):
    routes = [
        (method, path) for path, item in guarded.get("/openapi.json")["paths"].items() for method in item
    ]
    pages = [("get", "/"), ("get", "/openapi.json"), ("get", "/incidents/x"), ("post", "/incidents/x/accept")]
    for method, path in routes + pages:
        url = path.format(monitor="llm", id="x", segment="x")
        statuses = [
            visitor.request(
                method, url, headers={"Authorization": f"Bearer {token}"} if token else {}
            ).status_code
            for token in (None, "wrong", INGEST_TOKEN, TOKEN)
        ]
        refusals = [status if status in (401, 403) else None for status in statuses]
        expected = [None] * 4 if path in OPEN else [401, 401, None if path in INGEST else 403, None]
        assert refusals == expected, path


def test_signing_in_opens_the_pages_to_this_site_only(guarded, visitor):
    assert (
        visitor.get("/?q=a", headers={"Accept": "text/html"}).headers["location"] == "/sign-in?next=/%3Fq%3Da"
    )
    for token in ("wrong", INGEST_TOKEN):
        assert visitor.post("/sign-in", data={"token": token}).status_code == 401
    signed = visitor.post("/sign-in", data={"token": TOKEN, "next": "//elsewhere.example"})
    assert signed.headers["location"] == "/"
    assert "HttpOnly" in signed.headers["set-cookie"] and TOKEN not in signed.headers["set-cookie"]
    page = visitor.get("/", headers={"Sec-Fetch-Site": "cross-site"})  # a link in a notification
    assert page.status_code == 200 and "frame-ancestors 'none'" in page.headers["content-security-policy"]
    assert visitor.post("/v1/marks", json={}, headers={"Origin": guarded.url}).status_code == 200
    assert visitor.post("/v1/marks", json={}, headers={"Origin": "http://127.0.0.1:1"}).status_code == 403
    visitor.post("/sign-out")
    assert visitor.get("/v1/status").status_code == 401


def test_a_session_cannot_be_expired_extended_or_made_with_another_token(visitor):
    ours, theirs = Guard(Settings(token=TOKEN)), Guard(Settings(token="other"))
    later = str(int(time.time()) + 60)
    statuses = [
        visitor.get("/v1/status", headers={"Cookie": f"{COOKIE}={value}"}).status_code
        for value in (
            ours.session(later),
            ours.session("1"),
            "9" + ours.session(later),
            theirs.session(later),
            "",
        )
    ]
    assert statuses == [200, 401, 401, 401, 401]


@pytest.mark.parametrize(
    ("method", "path", "headers"),
    [
        ("POST", "/v1/events/llm", {"Origin": "https://other.example"}),
        ("POST", "/v1/events/llm", {"Origin": "null"}),
        ("POST", "/v1/marks", {"Sec-Fetch-Site": "same-site"}),
        ("GET", "/v1/status", {"Origin": "https://other.example"}),
        ("GET", "/v1/status", {"Host": "other.example"}),
        ("GET", "/metrics", {"Host": "localhost.other.example:8642"}),
    ],
)
def test_another_site_cannot_drive_or_read_a_loopback_daemon(daemon, method, path, headers):
    assert daemon.http.request(method, path, headers=headers, json=EVENT).status_code == 403


@pytest.mark.parametrize(
    ("settings", "path", "host", "status"),
    [
        ({"allowed_hosts": ("Watch.example",)}, "/", "watch.example:443", None),
        ({}, "/", "[::1]:8642", None),
        ({"listen": ":1", "allow_anonymous": True}, "/", "ridgewatch:8642", None),
        ({"listen": ":1", "allow_anonymous": True}, "/", "other.example", 403),
        ({"listen": ":1", "allow_anonymous": True}, "/metrics", "node.example", None),
        ({"listen": ":1", "token": "t", "protect_metrics": True}, "/metrics", "node.example", 401),
    ],
)
def test_host_names(settings, path, host, status):
    refused = None
    try:
        Guard(Settings(**settings)).check("GET", path, {b"host": host.encode()}, ingest=False)
    except Refusal as refusal:
        refused = refusal.status
    assert refused == status


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"listen": "0.0.0.0:8642"}, "--allow-anonymous"),
        ({"listen": ":8642"}, "--allow-anonymous"),
        ({"listen": "[::]:8642", "ingest_token": "a"}, "--allow-anonymous"),
        ({"ingest_token": "a"}, "RIDGEWATCH_TOKEN"),
        ({"ingest_token": "a", "token": "a"}, "must differ"),
        ({"listen": "8642"}, "HOST:PORT"),
    ],
)
def test_unsafe_settings_stop_the_start(settings, message):
    with pytest.raises(StartError, match=message):
        Settings(**settings)


def test_an_empty_token_file_is_an_error_and_not_an_open_door(tmp_path):
    (tmp_path / "token").write_text("\n")
    with pytest.raises(StartError, match="empty"):
        read_token("TOKEN", tmp_path / "token")


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://u:s3cret@127.0.0.1:{}/d",
        "postgresql://u@127.0.0.1:{}/d?password=s3cret",
        "postgresql://u:a@s3cret@127.0.0.1:{}/d",
        "postgresql:/u:s3cret@127.0.0.1:{}",
    ],
)
def test_a_password_never_reaches_the_log(url, caplog):
    with pytest.raises(StartError) as error:
        Database(url.format(free_port()))
    assert "s3cret" not in str(error.value) + caplog.text


@pytest.mark.parametrize("password", ["ab@cd", "ab@cd/ef", "ab@cd?ef", "ab/cd@ef", "ab@cd:1/ef"])
def test_a_bare_at_sign_in_a_password_is_refused(password):
    with pytest.raises(StartError, match="%40"):
        parse_url(f"postgresql://user:{password}@127.0.0.1/db")
    url = parse_url(f"postgresql://me@corp:{password.replace('@', '%40')}@127.0.0.1/db?application_name=a@b")
    assert (url.username, url.password, url.host) == ("me@corp", password, "127.0.0.1")
