"""The Python blocks of the README and the manual run, page by page."""

import re

import pytest

from .launch import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCKS = {page.name: re.findall(r"(?ms)^```python\n(.*?)^```", page.read_text()) for page in PAGES}
NEEDS = {"gpu.md": pytest.mark.gpu}


@pytest.mark.mpi
@pytest.mark.ranks(2)
@pytest.mark.parametrize(
    "page",
    [pytest.param(name, marks=NEEDS.get(name, ())) for name, blocks in BLOCKS.items() if blocks],
)
def test_a_page_runs(page):
    names = {}
    for block in BLOCKS[page]:
        exec(compile(block, page, "exec"), names)
    assert names.keys() - {"__builtins__"}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text())
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
