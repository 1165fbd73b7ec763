import psutil
import pytest

import jaxcap as api
from jaxcap.commands import demo
from jaxcap.config import METRICS
from tests.support import ROOT

pytest.importorskip("gradio")
TEXT = "Der Fuchs <b>hat</b> ${7*7} {{7*7}} <img src=x onerror=document.title=1>"


@pytest.mark.parametrize("task", METRICS)
def test_the_page_shows_every_tasks_output_and_asks_no_other_host(
    task, browser, photos, monkeypatch, tmp_path
):
    monkeypatch.setenv("GRADIO_SERVER_NAME", "127.0.0.2")
    monkeypatch.setenv("GRADIO_TEMP_DIR", str(tmp_path))
    run, photo = api.load(ROOT / f"tests/compatibility/format-1/{task}-export"), min(photos.glob("*.jpg"))
    blocks, page, asked = demo.build_page(run), browser.new_page(), []
    address = demo.launch(blocks, None)
    try:
        listening = [
            own.laddr for own in psutil.Process().net_connections() if own.laddr.port == blocks.server_port
        ]
        assert {own.ip for own in listening} == {"127.0.0.1"} and not blocks.analytics_enabled
        page.set_default_timeout(120_000)
        page.on("request", lambda request: asked.append(request.url))
        page.goto(address)
        further = {
            "retrieval": {"sentences": [TEXT]},
            "unsupervised_translation": {"languages": "en-de"},
        }.get(task, {})
        if run.config.uses("images"):
            page.set_input_files("input[type=file]", photo)
            page.wait_for_selector("img[src*='.jpg']")
        if task == "retrieval" or not run.config.uses("images"):
            page.fill("textarea", TEXT)
        if "languages" in further:
            page.get_by_label("en-de").check()
        page.get_by_role("button", name="Run").click()
        shown = page.wait_for_selector("#output figure")
        (expected,) = run.predict(photo if run.config.uses("images") else TEXT, **further)
        assert expected.headline in shown.inner_text()
        assert TEXT in shown.inner_text() or task not in ("classification", "retrieval")
        assert page.locator("#output img").count() == (task != "classification") and page.title() == "jaxcap"
        assert all(url.startswith((address, "data:", "blob:")) for url in asked)
    finally:
        page.close()
        blocks.close()
