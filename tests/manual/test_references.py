"""What the manual names exists: links, files, arguments, options and targets of make.

This covers code within sentences and tables too, and the examples that are marked as not run.
"""

import ast
import functools
import inspect
import itertools
import re
import shlex
import subprocess
import tomllib
from urllib.parse import unquote, urlsplit

import pytest
import typer
from manual.pages import ROOT, Page, all_pages, commands

import feedline as fl
from feedline.cli import app

EXTRAS = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
TARGETS = re.findall(r"^([\w-]+):", (ROOT / "Makefile").read_text(), re.M)
# Where the manual's paths start from, and the first names that make a path one of the project's.
# A name in capitals, as in `steps/NAME.py`, stands for one of the reader's choice.
FOLDERS = [ROOT, ROOT / "src" / "feedline"]
OURS = re.compile(
    r"(?!.*/[A-Z]{3})(\.ci|benchmarks|docs|examples|native|src|tests|ops|plan|run|sources|steps)/[\w/.*-]*"
)


def faults(page):
    lines = [c.line for b in page.blocks if b.language == "console" for c in commands(b)]
    for link in page.links:
        yield from link_faults(page, link)
    for block in page.blocks:
        if block.language == "python":
            yield from call_faults(ast.parse(block.text), whole_calls=True)
        elif block.language == "cpp":
            yield from compiler_faults(block.text)
    for text in page.spans + lines:
        yield from command_faults(text)
        for word in filter(OURS.fullmatch, text.split()):
            if not any(list(folder.glob(word.rstrip("/"))) for folder in FOLDERS):
                yield f"there is no {word}"
    for span in page.spans:
        try:
            # In a sentence, `Loader(cache=)` names an argument.
            tree = ast.parse(re.sub(r"=(?=[,)])", "=...", span))
        except SyntaxError:
            continue
        yield from call_faults(tree, whole_calls=False)
    for listed in re.findall(r"feedline\[([\w,-]+)\]", page.path.read_text("utf-8")):
        yield from (f"no extra {name}" for name in listed.split(",") if name not in EXTRAS)


def link_faults(page, link):
    parts = urlsplit(link)
    if parts.scheme:
        return
    target = page.path.parent / unquote(parts.path) if parts.path else page.path
    if not target.exists():
        yield f"{link} leads nowhere"
    elif parts.fragment and unquote(parts.fragment) not in Page(target).anchors:
        yield f"{link} leads to no heading"


def public(node, whole_calls):
    """What `fl.name` stands for. In a sentence, also `Loader` or `recipes.deit` alone."""
    first, *rest = ast.unparse(node).split(".")
    if first == "fl" and all(map(str.isidentifier, rest)):
        return functools.reduce(getattr, rest, fl)
    if not whole_calls and (first == "recipes" or (first[0].isupper() and first in fl.__all__)):
        return functools.reduce(getattr, [first, *rest], fl)
    return None


def call_faults(tree, whole_calls):
    for node in ast.walk(tree):
        try:
            if isinstance(node, ast.Attribute):
                public(node, whole_calls)
            elif isinstance(node, ast.Call) and (function := public(node.func, whole_calls)):
                signature = inspect.signature(function)
                named = {word.arg: None for word in node.keywords if word.arg}
                spread = any(isinstance(arg, ast.Starred) for arg in node.args)
                if whole_calls and not spread and len(named) == len(node.keywords):
                    signature.bind(*node.args, **named)
                else:
                    signature.bind_partial(**named)
        except (AttributeError, TypeError) as error:
            yield f"{ast.unparse(node)}: {error}"


def compiler_faults(source):
    command = ["c++", "-std=c++20", "-fsyntax-only", f"-I{ROOT}/native", "-xc++", "-"]
    compiled = subprocess.run(command, input=source, capture_output=True, text=True)
    if compiled.returncode:
        yield compiled.stderr


def command_faults(text):
    if not (start := re.match(r"(\w+=\S+ )*(?=(feedline|make) )", text)):
        return
    program, *words = shlex.split(text[start.end() :], comments=True)
    words = list(itertools.takewhile(lambda word: word not in ("|", "&&", ">"), words))
    if program == "make":
        yield from (f"no target {w}" for w in words if w not in TARGETS and "=" not in w)
        return
    command = typer.main.get_command(app)
    while words and hasattr(command, "commands") and not words[0].startswith("-"):
        if (command := command.commands.get(words.pop(0))) is None:
            yield f"no command in `{text}`"
            return
    known = {"--help", *(name for parameter in command.params for name in parameter.opts)}
    for word in words:
        if word.startswith("--") and word.partition("=")[0] not in known:
            yield f"no option {word} in `{text}`"


@pytest.mark.parametrize("page", all_pages(), ids=str)
def test_what_a_page_names_exists(page):
    assert list(faults(page)) == []


def test_every_page_is_linked_from_another():
    pages = all_pages()
    linked = {(p.path.parent / urlsplit(link).path).resolve() for p in pages for link in p.links}
    assert [page.name for page in pages[1:] if page.path.resolve() not in linked] == []


def test_the_architecture_names_every_part_of_the_package():
    named = {span.rstrip("/") for span in Page(ROOT / "docs/internals/architecture.md").spans}
    parts = {path.stem for path in FOLDERS[1].iterdir() if path.suffix in ("", ".py")}
    assert {part for part in parts - named if not part.startswith("__")} == set()


@pytest.mark.parametrize(
    "text",
    [
        "[a](missing.md)",
        "# One\n\n[a](#two)",
        "`native/missing.h`",
        "`fl.Missing`",
        "`Loader(workers=)`",
        "`recipes.deit(sizes=224)`",
        "`feedline inspect pets --missing`",
        "`feedline cache missing`",
        "`make missing`",
        "```cpp\nint size = missing;\n```",
        "`feedline[missing]`",
        "<!-- not run: it needs a GPU -->\n```python\nfl.Loader(data, device='cuda')\n```",
        "<!-- not run: it takes long -->\n```console\n$ feedline bench --hours 3\n```",
    ],
)
def test_a_wrong_name_is_found(tmp_path, text):
    (tmp_path / "page.md").write_text(text + "\n")
    assert len(list(faults(Page(tmp_path / "page.md")))) == 1
