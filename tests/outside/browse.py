"""Opens a page once, in headless Chromium, and repeats each line of input when the page shows it.

It fails if the page has loaded anything from elsewhere, or has an image in it.
"""

import shutil
import sys

from playwright.sync_api import expect, sync_playwright

with sync_playwright() as playwright:
    browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
    page, requests = browser.new_page(), []
    page.on("request", lambda request: requests.append(request.url))
    page.goto(sys.argv[1])
    for line in sys.stdin:
        expect(page.get_by_text(line.strip()).first).to_be_visible(timeout=60_000)
        print(line.strip(), flush=True)
    assert all(url.startswith(sys.argv[1]) for url in requests), requests
    assert page.locator("img").count() == 0
