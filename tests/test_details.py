"""The page of implementation details quotes the programs as they are."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGE = (ROOT / "book" / "details.md").read_text(encoding="utf-8")
DETAILS = re.split(r"(?m)^### ", PAGE)[1:]


@pytest.mark.parametrize("detail", DETAILS, ids=lambda detail: detail.split(".")[0])
def test_a_detail_quotes_its_program_and_names_its_cost_and_chapter(detail):
    blocks = re.findall(r"```python\n# (\w+\.py)\n(.*?)```", detail, re.S)
    assert len(blocks) == detail.count("```python") > 0
    for name, quoted in blocks:
        program = (ROOT / "notebooks" / "programs" / name).read_text(encoding="utf-8")
        lines = {line.split("  #")[0].strip() for line in program.splitlines()}
        assert {line.split("  #")[0].strip() for line in quoted.splitlines()} <= lines
    assert "**Without it.**" in detail and "](../notebooks/" in detail


def test_the_details_are_numbered_in_order():
    numbers = [int(detail.split(".")[0]) for detail in DETAILS]
    assert numbers == list(range(1, len(numbers) + 1)) and f"{len(numbers)} details" in PAGE


def test_the_checklist_names_every_detail():
    listed = re.findall(r"(?m)^\| (\d+) \| \[(.*?)\]", PAGE)
    assert [". ".join(row) for row in listed] == [detail.splitlines()[0] for detail in DETAILS]
