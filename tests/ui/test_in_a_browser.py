"""What users come for, in Chromium, against `marketdata up --demo` with its real daemon."""

import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.builders import feed
from tests.running import eventually, free_port, private_project, running

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
pytestmark = [
    pytest.mark.xdist_group("browser"),
    pytest.mark.skipif(not CHROMIUM, reason="no Chromium is on PATH"),
]
expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def demo():
    port = free_port()
    with private_project() as project:
        for decoy in ("resources.py", "replay.py"):
            project.write(decoy, "raise SystemExit('a decoy was imported')")
        with running(project, "up", "--demo", "--port", port) as up:
            project.address = f"http://127.0.0.1:{port}"
            eventually(lambda: project.address in (project.folder / "up.log").read_text())
            eventually(
                lambda: statuses(project) == ["fresh False"] * 3 + ["stale False"], seconds=400, every=2
            )
            yield project
        assert (up.returncode, up.left_behind) == (0, [])
        assert project.run("down").stderr == "Nothing was running.\n"


@pytest.fixture(scope="module")
def page(demo):
    with sync_playwright() as playwright:
        quiet = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=quiet)
        page = browser.new_page(base_url=demo.address, viewport={"width": 1500, "height": 1400})
        page.set_default_timeout(60_000)
        page.route(lambda url: not url.startswith(demo.address), lambda route: route.abort())
        yield page
        browser.close()


def statuses(project):
    return [f"{feed['status']} {feed['retry']}" for feed in project.jsonl("status", expect=None)]


def launch_backfill(page, first, last):
    days = page.get_by_role("dialog").get_by_role("textbox").first
    days.fill(f"[{first}...{last}]")
    days.press("Enter")
    page.get_by_role("button", name="Launch backfill").click()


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
    page.goto(
        "/runs?q[0]=tag:dagster/sensor_name=repair_gaps&q[1]=tag:marketdata/check=completeness&q[2]=tag:marketdata/reason=gap"
    )
    expect(page.get_by_text("sim_btc_1m").first).to_be_visible()


def test_the_demo_healed_every_fault_but_the_outage_and_the_heat_map_shows(demo, page):
    [outage] = demo.jsonl("gaps", expect=1)
    assert (outage["feed"], outage["from"][11:], outage["state"]) == ("sim_eth_1m", "04:00:00Z", "exhausted")
    assert demo.value("SELECT count(*) FROM ods.candles WHERE revision = 2") == 1
    page.goto("/assets/ods/sim_eth_1m")
    page.get_by_text("Show Markdown").first.click()
    picture = page.get_by_role("img", name="Coverage by symbol and day")
    assert picture.evaluate("image => image.decode().then(() => image.naturalWidth)") > 800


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
    assert demo.value(assets) == 9


def test_clicking_backfill_fills_the_partitions_of_a_feed_added_while_it_runs(demo, page):
    for sensor in ("repair_gaps", "keep_up_to_date"):
        page.goto(f"/locations/marketdata/sensors/{sensor}")
        switch = page.get_by_role("row").filter(has_text="Running").locator("label")
        switch.click()
        eventually(
            lambda name=sensor: (
                demo.value(
                    "SELECT status FROM marketdata_dagster.instigators WHERE instigator_body LIKE %s",
                    f"%{name}%",
                )
                == "STOPPED"
            )
        )
    start = demo.settings.feed("sim_btc_1m").start
    days = [start.fromordinal(start.toordinal() + offset).isoformat() for offset in range(4)]
    demo.configure(demo.file.read_text() + feed("added", provider="simulated", start=days[0], end=days[3]))
    eventually(
        lambda: (
            page.goto("/assets/ods/added?view=partitions")
            and page.get_by_text(days[3]).first.wait_for(timeout=5000) is None
        )
    )
    demo.configure(demo.file.read_text() + "a_mistake =")  # which must stop nothing
    eventually(lambda: "The earlier settings stay in use" in (demo.folder / "up.log").read_text())
    page.get_by_role("button", name="Materialize").first.click()
    launch_backfill(page, days[1], days[2])
    loaded = "SELECT trading_day::text, count(*) FROM ods.candles WHERE feed = 'added' GROUP BY 1 ORDER BY 1"
    eventually(lambda: demo.sql(loaded) == [(days[1], 1440), (days[2], 1440)])
    eventually(lambda: page.reload() and page.get_by_text("Materialized (2)").wait_for(timeout=5000) is None)
