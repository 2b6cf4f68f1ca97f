"""Finds the pages of the manual, and the examples, links and headings in them."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]

#: Pages whose examples need the libraries and fixtures of another folder of tests, where
#: `test_manual.py` runs them. Every other page is run by tests/manual/test_examples.py.
RUN_ELSEWHERE = {
    "frameworks.md": "frameworks",
    "from-tf-data.md": "frameworks",
    "object-storage.md": "remote",
    "ray.md": "cluster",
    "stores.md": "frameworks",
    "views-and-mixing.md": "frameworks",
}


@dataclass
class Block:
    language: str
    text: str
    #: Where its first line stands in the page, from 1.
    line: int
    heading: str
    #: From a comment `<!-- not run: REASON -->` just above it.
    not_run: str | None
    #: A `text` block just below it, which shows what it prints or raises.
    shown: str | None = None


class Command(NamedTuple):
    line: str
    shown: str


class Page:
    def __init__(self, path):
        self.path, self.name = path, path.name
        self.blocks, self.spans, self.links, self.anchors = [], [], [], []
        tokens = MarkdownIt().enable("table").parse(path.read_text("utf-8"))
        heading = ""
        for before, token in zip([None, *tokens], tokens, strict=False):
            if token.type == "inline":
                self._note_inline(token.children)
                if before.type == "heading_open":
                    heading = "".join(child.content for child in token.children)
                    self._note_anchor(heading)
            elif token.type in ("fence", "code_block"):
                self._note_block(token, before, heading)

    def __str__(self):
        return self.name

    def _note_inline(self, children):
        self.spans += [child.content for child in children if child.type == "code_inline"]
        targets = (child.attrGet("href") or child.attrGet("src") for child in children)
        self.links += filter(None, targets)

    def _note_anchor(self, heading):
        """As GitHub makes them."""
        anchor = plain = re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-")
        repeats = 0
        while anchor in self.anchors:
            repeats += 1
            anchor = f"{plain}-{repeats}"
        self.anchors.append(anchor)

    def _note_block(self, token, before, heading):
        if token.info == "text" and before and before.type == "fence" and before.info == "python":
            self.blocks[-1].shown = token.content
            return
        comment = before.content if before and before.type == "html_block" else ""
        marked = re.fullmatch(r"<!-- not run: (\S.*?) -->\s*", comment, re.S)
        reason = marked and marked[1]
        self.blocks.append(Block(token.info, token.content, token.map[0] + 2, heading, reason))


def commands(block):
    """Each `$` line of a console block, with the output shown below it."""
    before, *entries = re.split(r"^\$ ", block.text.replace("\\\n", " "), flags=re.M)
    assert not before, f"line {block.line}: a console block starts with '$ '"
    return [Command(*entry.split("\n", 1)) for entry in entries]


def all_pages():
    paths = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/**/*.md"))]
    paths.append(ROOT / "examples" / "README.md")
    return [Page(path) for path in paths]


def pages_run_in(folder):
    return [page for page in all_pages() if RUN_ELSEWHERE.get(page.name, "manual") == folder]
