"""The manual's examples run as they are printed. A new page or example is found by itself."""

import sys
import types
from pathlib import Path

import numpy as np
import pytest
from manual.pages import ROOT, RUN_ELSEWHERE, Page, all_pages, pages_run_in
from manual.running import run_page
from pictures import noise

import feedline as fl
from feedline.formats.discovery import opening

pytestmark = pytest.mark.usefixtures("workplace")


def in_memory(names):
    import torchvision

    pixels = noise(4 * 8, 8).reshape(4, 8, 8, 3)
    columns = {"labels": [0, 1, 0, 1], "masks": pixels[..., 0] // 64, "weights": np.ones(4)}
    return {"pixels": pixels, "torchvision": torchvision, **columns}


def save_as_a_format(names):
    module = sys.modules["feedline.formats.databases"] = types.ModuleType("databases")
    vars(module).update(names)
    opening.FORMATS["sqlite"] = "databases"
    return {}


#: What the examples under a heading take for granted, besides the files of the workplace.
GIVENS = {
    "datasets.md": {"Data in memory": in_memory},
    "extending.md": {"Registering it": save_as_a_format},
}


@pytest.fixture
def one_torch_thread():
    """On a busy machine, torch's threads spin while they wait, which slows the tutorial."""
    import torch

    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)


@pytest.mark.usefixtures("one_torch_thread")
@pytest.mark.parametrize("page", pages_run_in("manual"), ids=str)
def test_the_examples_run(page, monkeypatch):
    monkeypatch.setattr(opening, "FORMATS", dict(opening.FORMATS))
    run_page(page, GIVENS.get(page.name))


def test_every_page_that_is_named_exists_and_is_run():
    assert GIVENS.keys() | RUN_ELSEWHERE.keys() <= {page.name for page in all_pages()}
    for folder in set(RUN_ELSEWHERE.values()):
        assert (
            f'pages_run_in("{folder}")' in (ROOT / "tests" / folder / "test_manual.py").read_text()
        )


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("```python\nfl.Resize(0)\n```", "size"),
        ("```python\nprint(len(data))\n```\n\n```text\n9\n```", "but gives\n8"),
        ("```python\nlen(data)\n```\n\n```text\nSampleError: ...\n```", "but gives"),
        ("```python\nnp.zeros(2)  # float32[2]\n```", "float64"),
        ("```console\n$ feedline inspect nowhere\n```", "nowhere"),
        ("```console\n$ feedline inspect photos\nparquet\n```", "but gives"),
        ("```console\n$ make clean\n```", "as not run"),
        ("```\nfeedline demo\n```", "give it a language"),
        ("```python\nurl = 'http://127.0.0.1:1/photos'\n```", "nothing here serves"),
        ('Try `fl.open("photos", split="test")`.', "test"),
    ],
)
def test_a_wrong_example_fails(text, complaint):
    Path("page.md").write_text(text + "\n")
    with pytest.raises((AssertionError, fl.FeedlineError), match=complaint):
        run_page(Page(Path("page.md")))
