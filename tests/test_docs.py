"""The manual agrees with the code."""

import re
import runpy

import pytest
from helpers import ROOT

import autostack

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def test_reference_is_up_to_date():
    generator = runpy.run_path(ROOT / "docs/generate_reference.py")
    assert generator["REFERENCE_PATH"].read_text(encoding="utf-8") == generator["render_reference"]()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_existing_files_and_headings(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in {re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings}, (
                file,
                anchor,
            )


@pytest.mark.parametrize("name", sorted(set(autostack.__all__) - {"AutoStackWarning", "InputError"}))
def test_public_name_has_an_example_in_its_docstring(name):
    assert ">>> " in getattr(autostack, name).__doc__
