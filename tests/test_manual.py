"""The manual's links lead somewhere, and its examples of the library run."""

import re
from collections import Counter

import pytest
from project import ROOT

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", ROOT / "config/README.md", *sorted(ROOT.glob("docs/**/*.md"))]


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(encoding="utf-8"), flags=re.M | re.S)


def anchors(page):
    """As GitHub makes them: without punctuation, and numbered where a heading repeats."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.M)
    counts = Counter(re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings)
    return {f"{slug}-{repeat}" if repeat else slug for slug, count in counts.items() for repeat in range(count)}


def broken_links(page):
    text = re.sub(r"`[^`\n]*`", "", prose(page))
    for link in re.findall(r'(?:\]\(|(?:src|href)=")(?!\w+:)([^)"\s]+)', text):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            yield link


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_every_link_resolves(page):
    assert list(broken_links(page)) == []


def test_a_broken_link_is_found(tmp_path):
    links = "#whats-new-in-bim #whats-new-in-bim-1 page.md https://example.org/a #whats-new-in-bim-2 #comment gone.md"
    page = tmp_path / "page.md"
    page.write_text(
        "# What's new in `bim`?\n" * 2
        + "```sh\n# comment\nx[0](y)\n```\n"
        + "".join(f"[a link\nof two lines]({link}) " for link in links.split())
    )
    assert list(broken_links(page)) == ["#whats-new-in-bim-2", "#comment", "gone.md"]


@pytest.mark.slow
@pytest.mark.filterwarnings("error::UserWarning", "error::RuntimeWarning")
@pytest.mark.parametrize("name", ["library", "attacks", "exact-radii", "nearest-neighbour"])
def test_a_page_runs_from_top_to_bottom(name, capsys):
    blocks = re.findall(r"^```python\n(.*?)^```", (ROOT / f"docs/{name}.md").read_text(encoding="utf-8"), re.M | re.S)
    exec("\n".join(blocks), {})
    first_share = float(capsys.readouterr().out.splitlines()[0].split()[-1])
    assert 0.5 < first_share <= 1
