"""llama.cpp's chat page: built with npm, and used in headless Chromium."""

import shutil

import pytest

from bundled import FRANCE, PARIS
from side_builds import TEST_HOME
from toolchains import require
from tritforge import pipeline
from tritforge.host.outputs import Output
from tritforge.host.progress import SILENT

pytestmark = pytest.mark.ui


@pytest.fixture
def host(user):
    """The page goes into the checkout's build, where it is kept, and the user gets a copy."""
    page = pipeline.require_chat_page(TEST_HOME, SILENT)
    shutil.copytree(page, user.home.output(Output.CHAT_PAGE) / page.name)
    return user


def test_a_chat_on_the_page(host, tmp_path):
    from playwright.sync_api import expect, sync_playwright  # only `make test-ui` installs it

    with host.serve("--ui") as server, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which(require("chromium")))
        page = browser.new_page(viewport={"width": 1000, "height": 640})
        page.goto(server.shown)
        for question, answer in ((FRANCE, PARIS), ("What is 12 + 30?", "12 + 30 = 42.")):
            page.get_by_role("textbox").last.fill(question.strip())
            page.keyboard.press("Enter")
            expect(page.get_by_text(answer.strip()).first).to_be_visible(timeout=60_000)
            page.wait_for_timeout(2000)  # for the page to finish the turn
        page.screenshot(path=tmp_path / "chat-page.png")  # the one in docs/


def test_the_page_opens_without_the_key_and_only_when_asked_for(host):
    with host.serve("--ui", env={"TRITFORGE_API_KEY": "k"}) as server:
        assert server.ask("/", headers={"Accept-Encoding": "gzip"}).status == 200
        assert server.ask("/props").status == 401
    with host.serve() as server:
        assert server.ask("/", headers={"Accept-Encoding": "gzip"}).status == 404
