"""The page in Chromium, in both themes, at a phone's and a laptop's width, and by keyboard alone."""

import re
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

from airflow_watermark.hooks.iceberg import IcebergWatermarkHook
from airflow_watermark.model.status import State
from airflow_watermark.model.tables import IcebergTable, ref_id
from tests.support.browser import chromium
from tests.support.lake import at

ORDERS = IcebergTable("lake.orders")
#: Elements that reach past the window, or that hide some of their text.
CUT_OFF = """() => [...document.querySelectorAll("main *:not(svg *)")].filter((each) =>
    each.getBoundingClientRect().right > innerWidth + 1
    || (each.clientWidth && each.scrollWidth > each.clientWidth + 1 && !each.matches("svg, input"))
    || (getComputedStyle(each).overflowY === "hidden" && each.scrollHeight > each.clientHeight + 1)
).map((each) => each.outerHTML.slice(0, 120))"""


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def page(site, lake, browser):
    """Two sources have stalled, an old hour has late rows, a backfill is open, and a catalog is down."""
    lake.create(source_column="shard", timezone="Asia/Kolkata")
    lake.append(("eu", "09:40"), ("a-long-name-" * 20, "09:45"), ("us", "09:45"), committed="09:50")
    site.publish(lake, "09:51")
    lake.append(("us", "11:55"), ("us", "2026-02-20T05:10+05:30"), committed="11:58")
    site.publish(lake, "12:00")
    IcebergWatermarkHook().begin_backfill("lake.orders", at("06:30"), at("07:30"), reason="<b>a</b> reload")
    site.wait(ORDERS, "10:30")
    down = (IcebergTable(f"down.t{n:02}", conn_id="down") for n in range(52))
    site.record(*down, state=State.UNREACHABLE, reason="the publisher failed: " + "no answer from it, " * 12)

    def serve(route):
        url = urlsplit(route.request.url)
        answer = site.client.get(f"{url.path}?{url.query}")
        route.fulfill(status=answer.status_code, headers=dict(answer.headers), body=answer.content)

    page, errors = browser.new_page(base_url="http://127.0.0.1", has_touch=True), []
    page.route("**/*", serve)
    page.on("pageerror", lambda error: errors.append(error))
    yield page
    page.close()
    assert not errors


def test_nothing_is_cut_off_in_either_theme_or_width(page):
    views = {"": "td.reason", f"?table={ref_id(ORDERS)}&partition=2026-03-01T06:30Z": "#partition"}
    for query, last in views.items():
        page.goto(f"/{query}")
        expect(page.locator(last).first).to_be_visible()
        for theme, width in [("light", 390), ("dark", 390), ("light", 1280), ("dark", 1280)]:
            page.emulate_media(color_scheme=theme)
            page.set_viewport_size({"width": width, "height": 900})
            expect(page.locator("html")).to_have_attribute("data-theme", theme)
            assert page.evaluate(CUT_OFF) == []
    expect(page.locator("#late")).to_have_text("Late rows in 30 days: 2026-02-20 05:00 (1)")
    assert "UTC" not in page.locator("main").inner_text()


def test_the_keyboard_alone_reaches_a_late_partition_and_never_loses_its_place(page):
    focused = page.locator(":focus")

    def press(selector):
        for _ in range(200):
            if page.evaluate("selector => document.activeElement.matches(selector)", selector):
                return page.keyboard.press("Enter")
            page.keyboard.press("Tab")
        pytest.fail(f"Tab does not reach {selector}.")

    page.goto("/")
    expect(page.locator(".outage")).to_contain_text("52 Iceberg tables of connection down")
    for name, shown in [
        ("state-unreachable", "#state-unreachable[aria-current]"),
        ("sort-table", "[aria-sort] #sort-table"),
        ("next", "#next[aria-disabled]"),
        ("state-held", "#state-held[aria-current]"),
    ]:
        press(f"#{name}")
        expect(page.locator(shown)).to_be_focused()

    press(f"#table-{ref_id(ORDERS)}")
    expect(focused).to_have_text("lake.orders")
    press("#start")
    page.keyboard.type("2026-02-20")
    page.keyboard.press("Tab")
    page.keyboard.type("2026-02-21\n")
    expect(page.locator("#partitions tbody a").last).to_have_text("2026-02-20 00:00")
    expect(focused).to_have_value("2026-02-21")
    press("#only-late")
    expect(page.locator("#partitions tbody a")).to_have_text(["2026-02-20 05:00"])
    expect(focused).to_have_id("only-late")
    press("#partitions tbody a")
    expect(focused).to_have_text(re.compile("Partition 2026-02-20 05:00 Ready"))
    press(".crumbs a")
    expect(focused).to_have_id(f"table-{ref_id(ORDERS)}")
