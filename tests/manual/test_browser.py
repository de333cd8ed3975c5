"""Screenshots are left in each test's temporary folder."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import pytest
from playwright.sync_api import sync_playwright

import ensketch as es
from climate import member_files, temperatures

pytestmark = pytest.mark.slow

TASK_NAMES = """() => (window.Bokeh?.documents ?? []).flatMap(document =>
    [...document.all_models].flatMap(model => [...(model.data?.name ?? [])]))"""


@pytest.fixture
def page():
    chromium = shutil.which("chromium") or pytest.skip("Chromium is not installed")
    with sync_playwright() as playwright:
        only_loopback = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        browser = playwright.chromium.launch(executable_path=chromium, args=[only_loopback])
        yield browser.new_page(viewport={"width": 1280, "height": 800})
        browser.close()


def test_the_report_renders_offline_without_errors(page, tmp_path):
    markup = "<script>console.error('ran')</script><img src=x>"
    sketch = es.project(temperatures(grid=(12, 24)).assign_attrs(long_name=markup), k=64)
    es.eof(sketch, 3)
    path = es.report(sketch, tmp_path / "report.html")
    events = []
    page.context.set_offline(True)
    page.on("console", lambda message: events.append(message.text))
    page.on("pageerror", lambda error: events.append(error.message))
    page.on("request", lambda request: events.append(request.url))
    page.goto(path.as_uri())
    page.screenshot(path=tmp_path / "report.png", full_page=True)
    assert events == [path.as_uri()]
    assert page.inner_text("h1") == markup
    assert page.evaluate("[...document.images].map(each => each.naturalWidth > 0)") == [True] * 2
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def test_the_dashboard_shows_named_tasks_during_a_run(page, tmp_path):
    files = member_files(temperatures(4, 120, (24, 48)), tmp_path)
    wanted, seen = ["read-project", "write", "audit", "bcm-moments"], Event()

    def work():
        while not seen.is_set():
            sketch = es.project(files, k=64, store=tmp_path / "tas.zarr", overwrite=True)
            es.audit(sketch, 1000)
            es.bcm_statistics(sketch, [[1.0]] * 64)
            shutil.rmtree(tmp_path / "tas.zarr")

    with es.connect("local", cores=1) as client, ThreadPoolExecutor(1) as pool:
        page.goto(client.dashboard_link)
        running = pool.submit(work)
        try:
            shown = f"{wanted}.every(name => ({TASK_NAMES})().includes(name))"
            page.wait_for_function(shown, polling=200, timeout=90_000)
            page.screenshot(path=tmp_path / "dashboard.png")
        finally:
            seen.set()
            running.result()
