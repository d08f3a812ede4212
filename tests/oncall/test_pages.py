"""The pages and the report, in Chromium, with a segment whose name is markup."""

import json
import random
import subprocess
import time

import pytest

from ridgewatch.simulation import CHAT, PREVIEW, SUMMARY, Story, traffic
from tests.servers import Daemon, need, wait_for

sync_api = pytest.importorskip("playwright.sync_api")
expect = sync_api.expect

MARKUP = '<script>"\n'
REQUEST = "<img src=x onerror=alert(1)>"
TOKEN = "a-token-for-the-tests"


@pytest.fixture(scope="module")
def browser():
    with sync_api.sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=need("chromium"))


@pytest.fixture
def page(browser):
    """Fails the test on any console error or unexpected dialog. Ask for it last, so that it closes first."""
    page, problems = browser.new_page(), []
    page.on("console", lambda message: message.type in ("error", "warning") and problems.append(message.text))
    page.on("pageerror", problems.append)
    page.on("dialog", lambda box: (box.type == "confirm" or problems.append(box.message), box.accept()))
    page.problems = problems
    yield page
    page.close()
    assert problems == []


@pytest.fixture(scope="module")
def events():
    now = time.time()
    story = Story(longer_at=now - 3_600, slower_at=now - 1_500, preview_at=now - 600)
    rows = traffic(story, now - 4 * 3_600, now, random.Random(2))
    return [
        row | {"model": MARKUP, "request_id": REQUEST} if row["model"] == CHAT.name else row for row in rows
    ]


@pytest.fixture(scope="module")
def daemon(tmp_path_factory, events):
    with Daemon(tmp_path_factory.mktemp("pages"), env={"RIDGEWATCH_TOKEN": TOKEN}) as daemon:
        daemon.http.post(
            "/v1/marks", json={"text": "<b>v2</b>", "at": iso(time.time() - 1_560)}
        ).raise_for_status()
        daemon.send("llm", events)
        wait_for(lambda: daemon.value("ridgewatch_incident_active", kind="drift", segment=MARKUP))
        yield daemon


def iso(seconds):
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(seconds))


def sign_in(page, url):
    page.goto(url)
    page.get_by_label("Token").fill(TOKEN)
    page.get_by_role("button", name="Sign in").click()
    page.wait_for_url(url)


def walk(page):
    """From the overview to the incident and on to its segment, checking each view. Ends on the incident."""

    def check():
        assert page.locator("main script, main img").count() == 0
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth"), (
            "the page scrolls sideways"
        )

    def shown(selector):
        return page.locator(f"{selector} >> visible=true")

    expect(shown("h1")).to_contain_text("1 page")
    assert shown(".segments tbody th a").first.text_content() == MARKUP
    expect(shown(".segments tr").filter(has_text=PREVIEW.name)).to_contain_text("learning")
    expect(shown(".segments tr").filter(has_text=SUMMARY.name)).to_contain_text("detects +")
    check()

    shown(".incidents .critical a").click()
    expect(shown("h1")).to_contain_text("<script>")
    expect(shown("tbody tr").first).to_contain_text("per output token")
    expect(shown(".split")).to_contain_text("The same requests")
    expect(shown(".id").first).to_have_text(REQUEST)
    expect(shown("svg.chart")).to_have_count(1)
    check()

    shown(".crumbs a").last.click()
    expect(shown(".tabs [aria-current]")).to_have_text("latency")
    assert shown("h1").text_content() == MARKUP
    expect(shown("svg.chart")).to_have_count(6)
    check()
    for target, text in (("cost", "$15.00"), ("failure", "Drift")):
        shown(".tabs a").filter(has_text=target).click()
        expect(shown(".tabs [aria-current]")).to_have_text(target)
        expect(page.get_by_text(text).locator("visible=true").first).to_be_visible()
        check()
    shown(".incidents .critical a").click()


def test_the_views_fit_a_phone(page, daemon):
    page.set_viewport_size({"width": 360, "height": 740})
    page.emulate_media(color_scheme="dark")
    sign_in(page, f"{daemon.url}/")
    walk(page)
    expect(page.get_by_text("<b>v2</b>").first).to_be_visible()


def test_status_spells_out_control_characters(daemon):
    assert '<script>"\\n' in daemon.cli("status").stdout


def test_an_unknown_address_gets_a_page_that_says_so(daemon):
    for path in ("/incidents/nothing", "/segments/llm/nothing", "/segments/nothing/nothing"):
        answer = daemon.http.get(path, headers={"Accept": "text/html"})
        assert answer.status_code == 404
        assert "There is no" in answer.text
    assert daemon.http.get("/static/..%2Fpages.py").status_code == 404


def test_search_keeps_the_segments_that_match(daemon):
    text = daemon.http.get("/", params={"q": "SUMM"}).text
    assert SUMMARY.name in text
    assert PREVIEW.name not in text


def test_overview_to_incident_to_accept_and_undo(start_daemon, events, page):
    daemon = start_daemon()
    daemon.send("llm", events)
    wait_for(lambda: daemon.value("ridgewatch_incident_active", kind="drift", segment=MARKUP))

    def rate():
        fits = daemon.get("/v1/fits")["fits"]
        [fit] = (fit for fit in fits if (fit["segment"]["model"], fit["target"]) == (MARKUP, "latency"))
        return fit["coefficients"]["output_tokens"] / CHAT.token_seconds

    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.goto(daemon.url)
    walk(page)
    page.get_by_role("button", name="Accept as the new normal").click()
    expect(page.locator(".banner")).to_contain_text("accepted as the new normal")
    assert daemon.value("ridgewatch_incident_active", kind="drift", segment=MARKUP) == 0
    assert rate() == pytest.approx(1.5, rel=0.08)

    page.get_by_role("button", name="Undo the acceptance").click()
    expect(page.locator(".tabs [aria-current]")).to_have_text("latency")
    expect(page.get_by_role("button", name="Undo the acceptance")).to_have_count(0)
    assert rate() == pytest.approx(1, rel=0.05)
    assert all(url.startswith(daemon.url) for url in requests)


def test_the_command_on_the_empty_page_sends_a_first_event(start_daemon, page):
    daemon = start_daemon(env={"RIDGEWATCH_TOKEN": TOKEN})
    page.clock.install()
    sign_in(page, f"{daemon.url}/")
    expect(page.locator("h1")).to_have_text("Waiting for the first event")
    need("curl")
    for command in page.locator("pre").all_text_contents():
        answer = subprocess.check_output(["sh", "-c", command], env=daemon.env | {"no_proxy": "*"})
        assert json.loads(answer)["accepted"] == 1
    daemon.settle()
    page.clock.run_for(10_000)
    expect(page.locator("h1")).not_to_have_text("Waiting for the first event")

    daemon.stop()
    page.clock.run_for(10_000)
    expect(page.get_by_text("The daemon does not answer")).to_be_visible()
    page.problems[:] = [problem for problem in page.problems if "ERR_CONNECTION_REFUSED" not in problem]


def test_the_report_has_the_same_views_in_one_file(page, daemon, events, tmp_path):
    log, report = tmp_path / "log.ndjson", tmp_path / "report.html"
    log.write_text("\n".join(map(json.dumps, events)))
    assert daemon.cli("replay", log, "--html", report).returncode == 0
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.goto(report.as_uri())
    walk(page)
    assert requests == [report.as_uri()]
    assert page.locator("script, form").count() == 0
    dead = "[...document.links].map(a => a.hash.slice(1)).filter(id => id && !document.getElementById(id))"
    assert page.evaluate(dead) == []


def test_creep_and_silence_say_where_to_look(page, daemon, tmp_path):
    chance, end, day = random.Random(3), 1_780_000_000, 86_400

    def requests(model, start, stop, step, rise=0.0):
        for at in range(end - start, end - stop, step):
            tokens, factor = chance.randint(20, 300), 1 + rise * max(0, 12 + (at - end) / day)
            latency = (0.3 + 0.02 * factor * tokens) * chance.lognormvariate(0, 0.05)
            sizes = {"input_tokens": 900, "output_tokens": tokens}
            yield json.dumps({"timestamp": at, "model": model, "latency_s": latency, **sizes})

    log, report = tmp_path / "log.ndjson", tmp_path / "report.html"
    slow = requests("slow", 17 * day, 0, 120, rise=0.02)
    log.write_text("\n".join([*slow, *requests("old", 14_400, 2_400, 5), *requests("new", 2_400, 0, 5)]))
    assert "log-odds" not in daemon.cli("replay", log, "--html", report).stdout

    page.goto(report.as_uri())
    page.locator(".home .incidents a", has_text="creep").click()
    rates = page.locator("tbody td:last-child >> visible=true").all_text_contents()
    newest, *_, oldest = (float(rate.removesuffix(" ms")) for rate in rates)
    assert (oldest, newest) == pytest.approx((20, 24), rel=0.04)

    page.goto(report.as_uri())
    page.locator(".home .incidents a", has_text="silence").click()
    view = page.locator("article >> visible=true")
    expect(view).to_contain_text("It may have been renamed. New at about that time: new.")
    expect(view).to_contain_text("No other segment of llm is reported silent.")
    expect(view).not_to_contain_text("100%")
