"""The HTML report, as Chromium shows it."""

import pytest
from playwright.sync_api import sync_playwright

from marketdata_assets.report import page as report_page
from tests.builders import candles_csv, feed, times
from tests.marketdata_assets.defs.test_in_a_browser import CHROMIUM
from tests.small_files import daily, is_fresh, load, market, put

TAGGED = "</script><img src=x> & 'b'"


def closes(symbol, at):
    if symbol == "삼성전자" and at in (5, 15):
        return 1000
    return None if at == 8 else 0 if (symbol, at) == (TAGGED, 3) else 10 + at


@pytest.mark.skipif(not CHROMIUM, reason="no Chromium is on PATH")
def test_the_page_needs_no_network_draws_each_suspect_and_its_commands_settle_the_feed(project, run):
    market(project, ["삼성전자", TAGGED, "C"], 20, closes)
    hours = [times(f"2024-01-0{day}T14:30", f"2024-01-0{day}T20:59") for day in (5, 8)]
    put(
        project,
        "spy.csv",
        candles_csv(*hours).replace("08T14:31:00Z,100,100,100", "08T14:31:00Z,100,100,1").strip(),
    )
    minutes = feed("spy", path="spy.csv", calendar="XNYS", start="2024-01-05", end="2024-01-08")
    project.configure(project.file.read_text() + minutes)
    load(project, "spy")
    out = project.folder / "report.html"
    assert run(f"report --out {out}", 1).out == f"{out}\n"
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=CHROMIUM, args=["--disable-background-networking"]
        )
        page, seen = browser.new_page(offline=True, viewport={"width": 1200, "height": 3000}), []
        page.on("request", lambda request: seen.append(request.url))
        page.on("console", lambda message: seen.append(message.text))
        page.on("pageerror", lambda error: seen.append(error))
        page.goto(out.as_uri())
        page.wait_for_selector("[data-price] >> nth=3 >> .point", state="attached")
        assert seen == [out.as_uri()]
        assert page.locator("td .verdict").all_inner_texts() == ["stale: missing", "stale: suspect"]
        assert set(page.locator("[data-heat] .ytick text").all_text_contents()) == {
            "삼성전자",
            TAGGED,
            "C",
            "A",
        }
        charts = page.locator("[data-price]").evaluate_all(
            "all => all.map(chart => [chart.data[1].x, chart.data[1].y, chart.layout.shapes[0].x0])"
        )
        days = [at for at in range(1, 21) if at != 8]
        assert charts[1] == [
            [f"2024-01-{at:02d}T00:00:00.000" for at in days],
            [closes("삼성전자", at) for at in days],
            "2024-01-04T12:00:00.000",
        ]
        # Thirty bars on each side, across the weekend.
        assert (charts[3][0][0], charts[3][0][-1]) == ("2024-01-05T20:31:00.000", "2024-01-08T15:01:00.000")
        assert "3 of 3 symbols have gaps on 2024-01-08" in page.locator("body").inner_text()
        offered = page.locator("h3:text('lack') + article pre, .suspect pre:has-text('gaps accept')")
        offered = offered.all_inner_texts()
        browser.close()
    for command in offered:
        run(command)
    assert is_fresh(project)
    run(f"report --out {out}")


@pytest.mark.skipif(not CHROMIUM, reason="no Chromium is on PATH")
def test_the_worst_come_first_a_wrong_path_and_an_empty_file_are_named_and_no_price_is_invented(project, run):
    days = {"timeframe": "1d", "start": "2024-01-01", "end": "2024-01-20"}
    names = "sound", "odd", "empty", "lost"
    project.configure("".join(feed(name, path=f"{name}.csv", **days) for name in names))
    daily(project, [10] * 20, "sound.csv")
    daily(project, [{4: 300, 9: 9000, 15: 77}.get(at, 10) for at in range(20)], "odd.csv")
    odd = (project.folder / "odd.csv").read_text()
    put(project, "odd.csv", odd.replace("77,77,77,77", "10,10,10,").strip())
    project.write("empty.csv", "")
    for name in names:
        project.load(name)
    run(f"report --out {project.folder}/r.html", 1)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=CHROMIUM, args=["--disable-background-networking"]
        )
        page = browser.new_page(offline=True, viewport={"width": 1200, "height": 5000})
        page.goto((project.folder / "r.html").as_uri())
        page.wait_for_selector("[data-price] >> nth=2 >> .point", state="attached")
        rows = page.locator("tr:has(.verdict)").all_inner_texts()
        charts = page.locator("[data-price]").evaluate_all(
            "all => all.map(chart => [chart.layout.shapes[0].x1, chart.data[1].y[15]])"
        )
        browser.close()
    assert [row.split()[0] for row in rows] == ["empty", "lost", "odd", "sound"]
    assert ("no record in empty.csv" in rows[0], "'lost.csv' matches no file" in rows[1]) == (True, True)
    assert charts == [[f"2024-01-{at}T12:00:00.000", None] for at in ("16", "10", "05")]


def test_past_its_limit_the_charts_are_shared_among_the_causes_and_the_page_says_so(
    project, run, monkeypatch
):
    market(project, ["삼성전자", TAGGED, "C"], 20, closes)
    monkeypatch.setattr(report_page, "MOST_CHARTS", 2)
    run(f"report f --out {project.folder}/r.html", 1)
    text = (project.folder / "r.html").read_text()
    assert (text.count("data-price='"), text.count("has a bad price"), "and 1 more" in text) == (2, 1, True)


def test_it_writes_only_a_page_into_a_folder_that_exists(project, run):
    project.configure(settings := feed(start="2024-01-01", end="2024-01-01"))
    assert "must end in .html" in run(f"report --out {project.file}", 2).err
    assert "There is no folder" in run(f"report --out {project.folder}/none/r.html", 2).err
    assert project.file.read_text() == settings
