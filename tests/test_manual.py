"""The code blocks of each page run as they stand, in order."""

import re
import runpy

import pytest

from tests.support import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
OLD_MANUAL = ROOT / "tests/data/version_1/manual.md"
WITH_CODE = [page for page in PAGES if "```python" in page.read_text()]


@pytest.mark.parametrize("page", WITH_CODE, ids=lambda page: page.name)
def test_code_blocks_run(page, tmp_path):
    blocks = re.findall(r"^```python\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)
    assert blocks
    script = tmp_path / "page.py"
    script.write_text("\n".join(blocks))
    runpy.run_path(str(script), run_name="__main__")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.DOTALL)
    for target in re.findall(r"\]\((?!https?:)([^)#]+)", prose):
        assert (page.parent / target).exists(), target


OLD_PAGES = dict(
    re.findall(r"^## (.*?)\n\n```python\n(.*?)^```", OLD_MANUAL.read_text(), re.DOTALL | re.MULTILINE)
)


@pytest.mark.parametrize("name", OLD_PAGES)
def test_the_programs_of_the_first_manual_still_run(name, tmp_path):
    (script := tmp_path / "page.py").write_text(OLD_PAGES[name])
    assert "megaops" in OLD_PAGES[name] and runpy.run_path(str(script), run_name="__main__")
