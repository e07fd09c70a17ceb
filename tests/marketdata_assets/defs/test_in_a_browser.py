"""What users come for, in Chromium, against `marketdata up --demo` with its real daemon."""

import base64
import re
import shutil
import threading

import httpx
import pytest
from playwright.sync_api import expect, sync_playwright
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from resources.dagster.internals import RANGE_END, RANGE_START
from tests.builders import feed
from tests.resources.providers.server import HANG_UP, FakeVendor, Reply
from tests.running import eventually, free_port, private_project, running
from tests.small_files import daily

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
pytestmark = [
    pytest.mark.xdist_group("browser"),
    pytest.mark.skipif(not CHROMIUM, reason="no Chromium is on PATH"),
]
# With no GPU, the UI's spinners take a third of a core.
NO_ANIMATIONS = """const sheet = new CSSStyleSheet();
sheet.replaceSync("*, ::before, ::after { animation: none !important; transition: none !important }");
document.adoptedStyleSheets = [sheet];"""
expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def demo():
    port = free_port()
    with private_project() as project:
        for decoy in ("resources.py", "replay.py"):
            project.write(decoy, "raise SystemExit('a decoy was imported')")
        with running(project, "up", "--demo", "--port", port) as up:
            project.address = f"http://127.0.0.1:{port}"
            printed = rf"(?m)^{project.address}/\?token=(\w+)$"
            project.token = eventually(lambda: re.search(printed, (project.folder / "up.log").read_text()))[1]
            eventually(
                lambda: statuses(project) == ["fresh False"] * 4 + ["stale False"] + ["fresh False"] * 2,
                seconds=400,
                every=2,
            )
            yield project
        assert (up.returncode, up.left_behind) == (0, [])
        assert project.run("down").stderr == "Nothing was running.\n"


@pytest.fixture(scope="module")
def page(demo):
    with sync_playwright() as playwright:
        quiet = [
            "--disable-background-networking",
            "--disable-component-update",
            "--disable-sync",
            "--disable-gpu",
        ]
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=quiet)
        page = browser.new_page(base_url=demo.address, viewport={"width": 1500, "height": 1400})
        page.set_default_timeout(60_000)
        page.context.add_init_script(NO_ANIMATIONS)
        page.route(lambda url: not url.startswith(demo.address), lambda route: route.abort())
        page.goto(f"/?token={demo.token}")
        yield page
        browser.close()


def statuses(project):
    return [f"{feed['status']} {feed['retry']}" for feed in project.jsonl("status", expect=None)]


def said_by(project, command):
    done = project.run(command, expect=None)
    return done.stdout, done.stderr


def heat_map(page):
    page.goto("/assets/ods/sim_eth_1m")
    page.get_by_text("Show Markdown").first.click()
    picture = page.get_by_role("img", name="Coverage by symbol and day")
    assert picture.evaluate("image => image.decode().then(() => image.naturalWidth)") > 780
    return base64.b64decode(picture.get_attribute("src").partition(",")[2]).decode()


def launch_backfill(page, first, last):
    days = page.get_by_role("dialog").get_by_role("textbox").first
    days.fill(f"[{first}...{last}]")
    days.press("Enter")
    page.get_by_role("button", name="Launch backfill").click()


def follow_the_link(page, action, outcome):
    link = page.get_by_role("row").filter(has_text=f"{action} in the Launchpad").get_by_role("link").first
    expect(link).to_contain_text(f"action: {action}, feed: ")
    expect(link).not_to_contain_text("%")
    with page.expect_popup() as opened:
        link.click()
    opened.value.get_by_role("button", name="Launch Run").click(timeout=60_000)
    expect(opened.value.get_by_text(outcome)).to_be_visible()
    opened.value.close()


def shows(page, address, text):
    """Loaded again until it does, since a page that is opened while the workspace reloads stays as it was."""
    eventually(lambda: page.goto(address) and page.get_by_text(text).first.wait_for(timeout=5000) is None)


def ask(page, query, **variables):
    return page.request.post("/graphql", data={"query": query, "variables": variables}).json()["data"]


def test_only_the_owner_gets_in(demo, page):
    assert demo.run("url", "--ui").stdout == f"{demo.address}/?token={demo.token}\n"
    assert (demo.database.home / "up.json").stat().st_mode & 0o077 == 0
    [cookie] = page.context.cookies()
    assert (cookie["httpOnly"], cookie["sameSite"], "token" in page.url) == (True, "Strict", False)
    own, port = {"Cookie": f"{cookie['name']}={cookie['value']}"}, demo.address.rpartition(":")[2]

    def status(headers, path="/graphql?query=mutation{reloadWorkspace{__typename}}"):
        return httpx.get(demo.address + path, headers=headers, trust_env=False, timeout=60).status_code

    strangers = [
        {},
        {"Cookie": f"{cookie['name']}=wrong"},
        {"Authorization": "Bearer wrong"},
        own | {"Origin": "https://elsewhere.example"},
        own | {"Origin": "http://127.0.0.1:1"},
        own | {"Origin": "null"},
        own | {"Sec-Fetch-Site": "same-site"},
        own | {"Host": f"elsewhere.example:{port}"},
        own
        | {
            "Host": f"localhost.elsewhere.example:{port}",
            "Origin": f"http://localhost.elsewhere.example:{port}",
        },
    ]
    assert [status(headers) for headers in strangers] == [403] * len(strangers)
    assert [status({}, path) for path in ("/", "/server_info", "/?token=%C3%A9")] == [403] * 3
    tunnel = own | {"Host": "localhost:8000", "Origin": "http://localhost:8000"}
    for headers in (own, tunnel, {"Authorization": f"Bearer {demo.token}"}):
        assert status(headers, "/graphql?query={version}") == 200

    def websocket(headers):
        address = f"ws://127.0.0.1:{port}/graphql"
        with connect(address, additional_headers=headers, subprotocols=["graphql-ws"], proxy=None) as opened:
            opened.send('{"type": "connection_init"}')
            return opened.recv(60)

    assert "connection_ack" in websocket(own | {"Origin": demo.address})
    for headers in ({}, own | {"Origin": "https://elsewhere.example"}):
        with pytest.raises(InvalidStatus, match="403"):
            websocket(headers)
    logs = (demo.database.home / "logs").rglob("*")
    assert not any(demo.token in log.read_text() for log in logs if log.is_file())


def test_the_address_opens_as_a_link_on_another_page_and_a_tab_whose_token_has_lapsed_says_how_to_get_in(
    demo, page
):
    with page.context.browser.new_context() as context:
        tab, link = context.new_page(), f'<a href="{demo.address}/?token={demo.token}">The UI</a>'
        notes = demo.address.replace("127.0.0.1", "localhost") + "/notes"  # another site, to a browser
        tab.route(lambda url: not url.startswith(demo.address), lambda route: route.abort())
        tab.route(notes, lambda route: route.fulfill(content_type="text/html", body=link))
        tab.goto(notes)
        tab.get_by_role("link").click()
        expect(tab.get_by_text("Catalog").first).to_be_visible()
        [cookie] = context.cookies()
        context.add_cookies([cookie | {"value": "of_an_earlier_start"}])
        expect(tab.get_by_text("Run `marketdata url --ui`")).to_be_visible()


def test_a_checks_history_has_the_red_result_with_its_gaps_and_then_the_green_one(demo, page):
    page.goto("/assets/ods/sim_btc_1m?view=checks")
    page.get_by_text("Execution history").click()
    red = page.get_by_role("row").filter(has_text="stale, gap: 1,380 of 1,440 bars").first
    day = red.get_by_role("cell").nth(3).inner_text()
    expect(page.get_by_role("row").filter(has_text=day).first).to_contain_text("fresh: 1,440 of 1,440 bars")
    red.get_by_role("button").last.click()
    expect(page.get_by_role("dialog")).to_contain_text(f"SIM-BTC{day}T10:00:00Z{day}T11:00:00Znot_delivered")


def test_a_sensors_tick_requested_the_repair_and_tagged_it_with_the_check(demo, page):
    page.goto("/locations/marketdata/sensors/repair_gaps")
    page.get_by_role("button", name="All ticks").click()
    page.get_by_role("menuitem", name="Requested").click()
    page.get_by_role("row").get_by_text("run requested").or_(
        page.get_by_role("row").get_by_text("runs requested")
    ).last.wait_for()
    page.get_by_role("row").filter(has_text=re.compile("runs? requested")).last.get_by_text(
        "View logs"
    ).click()
    expect(page.get_by_role("dialog")).to_contain_text("Requested: repair ods/")
    page.goto(
        "/runs?q[0]=tag:dagster/sensor_name=repair_gaps&q[1]=tag:marketdata/check=completeness&q[2]=tag:marketdata/reason=gap"
    )
    expect(page.get_by_text("sim_btc_1m").first).to_be_visible()


def test_the_demo_healed_every_fault_but_the_outage_and_the_heat_map_shows(demo, page):
    [outage] = demo.jsonl("gaps", expect=1)
    assert (outage["feed"], outage["from"][11:], outage["state"]) == ("sim_eth_1m", "04:00:00Z", "exhausted")
    assert demo.value("SELECT count(*) FROM ods.candles WHERE revision = 2") == 1
    assert "exhausted" in heat_map(page)
    # A merge may come before the demo's wrong bar is revised, and then rightly finds that one.
    failed = """SELECT DISTINCT check_name, partition, evaluation_event LIKE '%"1 difference in %'
        FROM marketdata_dagster.asset_check_executions WHERE check_name LIKE 'matches%' AND execution_status = 'FAILED'"""
    revised = demo.value("SELECT trading_day::text FROM ods.candles WHERE revision = 2")
    assert set(demo.sql(failed)) <= {("matches_venue_candles", revised, True)}


def test_the_live_feed_grows_with_no_run_for_a_batch(demo):
    streamed = "SELECT count(*) FROM ods.trades WHERE feed = 'sim_sol_live' AND received_ns IS NOT NULL"
    eventually(lambda: demo.value(streamed) > 1)
    by_runs = "SELECT count(run_id) FROM marketdata.ledger WHERE entry ? 'streamed'"
    assert demo.value(by_runs) == 0


def test_a_tick_says_what_no_run_can_mend(demo, page):
    page.goto("/locations/marketdata/sensors/repair_gaps")

    def said():
        page.reload()
        page.get_by_role("row").get_by_text("0 runs requested").nth(2).click()
        page.get_by_role("dialog").get_by_text("ods/sim_eth_1m is stale, with 1 exhausted gap").wait_for(
            timeout=10_000
        )
        return True

    eventually(said)


def test_materialize_all_runs_the_whole_graph(demo, page):
    start = demo.settings.feed("sim_btc_1m").start
    page.goto("/asset-groups")
    page.get_by_text("Materialize all").click()
    launch_backfill(page, start, start.fromordinal(start.toordinal() + 1))
    eventually(
        lambda: demo.sql("SELECT status FROM marketdata_dagster.bulk_actions") == [("COMPLETED_SUCCESS",)],
        300,
        1,
    )
    assets = """SELECT count(DISTINCT asset_key) FROM marketdata_dagster.event_logs JOIN marketdata_dagster.runs USING (run_id)
        WHERE backfill_id IS NOT NULL AND dagster_event_type = 'ASSET_MATERIALIZATION'"""
    assert demo.value(assets) == 13
    page.goto("/assets/ods/sim_btc_1m?view=checks&checkDetail=freshness")
    page.get_by_text("Execution history").click()
    expect(page.get_by_role("row").filter(has_text="status=fresh").first).to_be_visible()
    expect(page.get_by_role("row").filter(has_text="Skipped")).to_have_count(0)


def test_a_new_user_finds_the_red_day_learns_why_and_turns_it_green(demo, page):
    [outage] = demo.jsonl("gaps", expect=1)
    page.goto("/assets/ods/sim_eth_1m?view=checks")
    expect(page.get_by_text("Red on 1 other day").first).to_be_visible()
    expect(page.get_by_role("row").filter(has_text="red_days")).to_contain_text(outage["first_day"])
    page.get_by_role("tab", name="Overview").first.click()
    expect(
        page.get_by_text(f"SIM-ETH lacks candles between {outage['from']} and {outage['to']}")
    ).to_be_visible()
    expect(
        page.get_by_text(f"not_delivered --from {outage['from']} --to {outage['to']} --note")
    ).to_be_visible()
    follow_the_link(page, "accept", "accept: 1 gap")
    eventually(lambda: "accepted" in heat_map(page) and "exhausted" not in heat_map(page), every=3)
    page.goto("/assets/ods/sim_eth_1m?view=checks")
    expect(page.get_by_text("Succeeded", exact=True)).to_have_count(3)
    assert statuses(demo) == ["fresh False"] * 7


def test_a_backfill_that_is_terminated_leaves_no_blank_row_and_the_days_keep_their_results(demo, page):
    start = demo.settings.feed("sim_btc_1m").start
    days = {RANGE_START: start, RANGE_END: start.fromordinal(start.toordinal() + 3)}
    job = {
        "repositoryLocationName": "marketdata",
        "repositoryName": "__repository__",
        "jobName": "__ASSET_JOB",
    }
    run = {
        "selector": job | {"assetSelection": [{"path": ["ods", "sim_btc_1m"]}]},
        "executionMetadata": {"tags": [{"key": key, "value": f"{day}"} for key, day in days.items()]},
    }
    launch = "mutation ($run: ExecutionParams!) { launchRun(executionParams: $run) { ... on LaunchRunSuccess { run { id }}}}"
    terminate = "mutation ($id: String!) { terminateRun(runId: $id) { __typename } }"

    def terminated():
        """Dagster refuses to terminate a run in the moment in which it starts."""
        launched = ask(page, launch, run=run)["launchRun"]["run"]["id"]
        answer = ask(page, terminate, id=launched)["terminateRun"]["__typename"]
        return launched if answer == "TerminateRunSuccess" else None

    launched = eventually(terminated, every=10)
    ended = "SELECT status FROM marketdata_dagster.runs WHERE run_id = %s"
    eventually(lambda: demo.value(ended, launched) in ("CANCELED", "SUCCESS", "FAILURE"))
    assert demo.value(ended, launched) == "CANCELED"
    blanks = "SELECT count(*) FROM marketdata_dagster.asset_check_executions WHERE run_id = %s"
    eventually(lambda: demo.value(blanks, launched) == 0)
    page.goto("/assets/ods/sim_btc_1m?view=checks")
    expect(page.get_by_text("Succeeded", exact=True)).to_have_count(3)
    page.get_by_text("Execution history").click()
    expect(page.get_by_role("row").filter(has_text="fresh: 1,440 of 1,440 bars").first).to_be_visible()
    expect(page.get_by_role("row").filter(has_text="Skipped")).to_have_count(0)


class TestThreeMoreFeeds:
    """Added together, so that the first test fills the time in which a vendor hangs."""

    CLOSES = (100, 100, 100, 100, 0, 100, 100, 100, 100)

    @pytest.fixture(scope="class", autouse=True)
    @classmethod
    def feeds(cls, demo):
        barred, hanging, over = FakeVendor(), FakeVendor(), threading.Event()
        barred.fail("/", Reply({"code": 0, "msg": "Service unavailable from a restricted location"}, 451))
        hanging.interfere = lambda request: over.wait() and HANG_UP
        usual = {"provider": "binance", "market": "usdm", "start": "2024-01-01", "end": "2024-01-01"}
        before = demo.file.read_text()
        daily(demo, cls.CLOSES)
        demo.configure(
            before
            + feed(timeframe="1d", start="2024-01-01", end="data", store="parquet")
            + feed("barred", symbols=["*USDT"], base_url=barred.url, **usual)
            + feed("hanging", symbols=["BTCUSDT"], base_url=hanging.url, **usual)
        )
        yield
        demo.configure(before)
        over.set()
        for vendor in (barred, hanging):
            vendor.close()

    def test_partitions_follow_a_file_as_it_grows_and_the_link_under_exclude_excludes(self, demo, page):
        shows(page, "/assets/ods/f", "exclude in the Launchpad")
        shows(page, "/assets/ods/f?view=partitions", "Missing (0)")
        expect(page.get_by_text("Materialized (9)")).to_be_visible()
        page.goto("/assets/ods/f")
        expect(page.get_by_text("Parquet", exact=True).first).to_be_visible()
        expect(page.get_by_text(re.compile("^(Postgres|Row count)$"))).to_have_count(0)
        follow_the_link(page, "exclude", "and 1 record")
        daily(demo, [*self.CLOSES, 101])
        shows(page, "/assets/ods/f?view=partitions", "Materialized (10)")
        expect(page.get_by_text("Missing (0)")).to_be_visible()
        assert [float(bar["close"]) for bar in demo.jsonl("history", "f")] == [100] * 8 + [101]

    def test_a_vendor_that_refuses_and_one_that_hangs_each_say_what_to_do(self, demo, page):
        messages = {
            "barred": "refuses this region, and waiting will not help. Use a provider or an exchange that serves",
            "hanging": "timed out, with no answer for 30 s. Check the network, any proxy or firewall",
        }
        for name, message in messages.items():
            eventually(lambda name=name: demo.run("status", name, expect=3), seconds=300, every=5)
            shows(page, f"/assets/ods/{name}?view=checks&checkDetail=freshness", message)


def test_dim_instrument_is_not_unsynced_by_later_loads_or_by_a_feed_that_was_removed(demo, page):
    query = """{ assetNodeOrError(assetKey: {path: ["dwd", "dim_instrument"]}) {
        ... on AssetNode { staleStatus dependencyKeys { path } } } }"""

    def without_the_feed():
        node = ask(page, query)["assetNodeOrError"]
        return {"path": ["ods", "f"]} not in node["dependencyKeys"] and node["staleStatus"] == "FRESH"

    eventually(without_the_feed, 90, 1)


def test_clicking_backfill_fills_the_partitions_of_a_feed_added_while_it_runs(demo, page):
    def stopped(sensor):
        """Clicked again if need be: a click can be lost while the page loads or a tick is being saved."""
        query = "SELECT status FROM marketdata_dagster.instigators WHERE instigator_body LIKE %s"
        if demo.value(query, f"%{sensor}%") == "STOPPED":
            return True
        page.goto(f"/locations/marketdata/sensors/{sensor}")
        page.get_by_role("row").filter(has_text="Running").locator("label").click()
        page.wait_for_timeout(5000)

    for sensor in ("repair_gaps", "keep_up_to_date"):
        eventually(lambda sensor=sensor: stopped(sensor))
    start = demo.settings.feed("sim_btc_1m").start
    days = [start.fromordinal(start.toordinal() + offset).isoformat() for offset in range(4)]
    page.goto("/locations/marketdata/jobs/marketdata_upkeep/playground")
    page.get_by_role("button", name="Launch Run").click()
    page.wait_for_url("**/runs/*")  # and the settings change as it is about to start
    launched = page.url.partition("?")[0].rpartition("/")[2]
    demo.configure(demo.file.read_text() + feed("added", provider="simulated", start=days[0], end=days[3]))
    shows(page, "/assets/ods/added?view=partitions", days[3])
    named = "switched off, so their work is not done: keep_up_to_date, repair_gaps."
    for command in ("status", "doctor"):
        eventually(lambda command=command: named in "".join(said_by(demo, command)), 60)
    ended = "SELECT status FROM marketdata_dagster.runs WHERE run_id = %s AND end_time IS NOT NULL"
    assert eventually(lambda: demo.value(ended, launched)) == "SUCCESS"
    sound = demo.file.read_text()
    demo.configure(sound + "refersh = '5m'")  # which must stop nothing
    page.goto("/deployment/locations")
    expect(
        page.get_by_text("The settings have a mistake, so the earlier ones are in use").first
    ).to_be_visible()
    page.get_by_text("View error").click()
    expect(page.get_by_role("dialog")).to_contain_text(
        "feeds.added.refersh: unknown key. Did you mean 'refresh'?"
    )
    expect(page.get_by_role("dialog")).not_to_contain_text('File "')
    demo.configure("")  # which must not take the sensors away
    eventually(lambda: "it is empty" in (demo.folder / "up.log").read_text())
    eventually(  # a page that is opened while the workspace reloads keeps its button disabled
        lambda: (
            page.goto("/assets/ods/added?view=partitions")
            and page.get_by_role("button", name="Materialize").first.click(timeout=10_000) is None
        ),
        60,
    )
    launch_backfill(page, days[1], days[2])
    loaded = "SELECT trading_day::text, count(*) FROM ods.candles WHERE feed = 'added' GROUP BY 1 ORDER BY 1"
    eventually(lambda: demo.sql(loaded) == [(days[1], 1440), (days[2], 1440)])
    eventually(lambda: page.reload() and page.get_by_text("Materialized (2)").wait_for(timeout=5000) is None)
    demo.configure(sound)
    page.goto("/deployment/locations")
    expect(page.get_by_text("1 code location", exact=True)).to_be_visible()
    expect(page.get_by_text("The settings have a mistake")).to_have_count(0)
