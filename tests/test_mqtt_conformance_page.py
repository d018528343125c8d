"""The conformance page accounts for each numbered statement of both specifications, and for each test."""

import re
from pathlib import Path

import pytest

TESTS = Path(__file__).parent
PAGE = (TESTS.parent / "docs/internals/mqtt-conformance.md").read_text()
NUMBER = re.compile(r"\d+\.\d+\.\d+-\d+")

# The last statement of each section that has any.
LAST_V311 = """
    1.5.3-3 2.2.2-2 2.3.1-7 3.1.0-2 3.1.2-24 3.1.3-11 3.1.4-5 3.2.0-1 3.2.2-6 3.3.1-12 3.3.2-3 3.3.4-1 3.3.5-2
    3.6.1-1 3.8.1-1 3.8.3-4 3.8.4-6 3.9.3-2 3.10.1-1 3.10.3-2 3.10.4-6 3.12.4-1 3.14.1-1 3.14.4-3 4.1.0-2
    4.3.1-1 4.3.2-2 4.3.3-2 4.4.0-1 4.5.0-2 4.6.0-6 4.7.1-3 4.7.2-1 4.7.3-4 4.8.0-2 6.0.0-4 7.0.0-2 7.1.1-1
    7.1.2-1
"""
LAST_V5 = """
    1.5.4-3 1.5.5-1 1.5.7-1 2.1.3-1 2.2.1-6 2.2.2-1 3.1.0-2 3.1.2-30 3.1.3-12 3.1.4-6 3.2.0-2 3.2.2-22
    3.3.1-13 3.3.2-20 3.3.4-10 3.4.2-3 3.5.2-3 3.6.1-1 3.6.2-3 3.7.2-3 3.8.1-1 3.8.3-5 3.8.4-8 3.9.2-2 3.9.3-2
    3.10.1-1 3.10.3-2 3.10.4-6 3.11.2-2 3.11.3-2 3.12.4-1 3.14.0-1 3.14.1-1 3.14.2-4 3.14.4-3 3.15.1-1
    3.15.2-3 4.1.0-2 4.2.0-1 4.3.1-1 4.3.2-5 4.3.3-13 4.4.0-2 4.5.0-2 4.6.0-6 4.7.0-1 4.7.1-2 4.7.2-1 4.7.3-4
    4.8.2-6 4.9.0-3 4.12.0-7 4.12.1-2 4.13.1-1 4.13.2-1 6.0.0-4
"""
# MQTT 5.0 skips this number.
UNUSED = "2.2.1-1"


def statements(lasts):
    sections = (last.split("-") for last in lasts.split())
    numbers = {f"{section}-{index}" for section, count in sections for index in range(1, int(count) + 1)}
    return sorted(numbers - {UNUSED})


def rows(page):
    """The cells of each row that has a statement's number."""
    return [
        line.split("|")[1:-1] for line in page.splitlines() if line.startswith("|") and NUMBER.search(line)
    ]


@pytest.mark.parametrize(
    ("column", "lasts", "count"), [(0, LAST_V311, 141), (1, LAST_V5, 251)], ids=["3.1.1", "5.0"]
)
def test_each_statement_is_listed_once(column, lasts, count):
    listed = [number for row in rows(PAGE) for number in NUMBER.findall(row[column])]
    assert sorted(listed) == statements(lasts) and len(listed) == count


def test_each_rule_that_applies_names_a_test():
    applying, _ = PAGE.split("## Rules that do not apply")
    assert [row for row in rows(applying) if "`test_" not in row[3]] == []


def test_the_page_names_just_the_tests_that_exist():
    files = set(TESTS.glob("test_mqtt_conformance_*.py")) - {Path(__file__)}
    defined = [
        name for file in files for name in re.findall(r"^def (test_\w+)", file.read_text(), re.MULTILINE)
    ]
    assert sorted(defined) == sorted(set(re.findall(r"`(test_\w+)`", PAGE)))
