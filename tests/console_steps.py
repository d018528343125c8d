"""Starting a console, and finding things on its pages."""

import re

from playwright.sync_api import expect


def start_console(zone, home, *words):
    """Adds the printed `url` and its `token` to the server."""
    server = zone.serve(home, "console", *words)
    server.url, server.token = re.search(r"open (http://\S+#token=(\w+))", server.log.read_text()).groups()
    return server


def card(page, title):
    return page.get_by_role("region", name=title, exact=True)


def press(scope, name):
    scope.get_by_role("button", name=name, exact=True).click()


def go(page, name):
    page.get_by_role("navigation").get_by_role("link", name=name).click()
    expect(page.get_by_role("heading", level=1)).to_have_text(name)
