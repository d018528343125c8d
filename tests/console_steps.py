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


def cells(page, title, holder):
    """The cells of the row that `holder` heads, in a card's table."""
    header = page.get_by_role("rowheader", name=re.compile(rf"^{re.escape(holder)}( |$)"))
    return card(page, title).get_by_role("row").filter(has=header).get_by_role("cell")


def confirm(page, verb):
    """Submits the open dialog, and waits for it to close."""
    dialog = page.get_by_role("dialog").element_handle()
    press(page.get_by_role("dialog"), verb)
    dialog.wait_for_element_state("hidden")


def fill(page, **values):
    """Fills the open dialog's fields. An underscore in a label stands for a space."""
    for label, value in values.items():
        page.get_by_role("dialog").get_by_label(label.replace("_", " "), exact=True).fill(value)
