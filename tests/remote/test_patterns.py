"""Patterns and lists of URLs name what they name on disk."""

import fsspec
import pytest
from folder_servers import FolderServer, Web
from hypothesis import given, settings
from hypothesis import strategies as st
from record_files import labelled, picture, write, write_tfrecord

import feedline as fl
from feedline.io.paths import expand
from feedline.io.urls.typed import places

NAMES = ["a/1.jpg", "a/a/2.jpg", "a/.b/3.jpg", "a-b/a/a/4.png", "b/[a]/5.jpg", "b/.6.jpg", "7.jpg"]
PARTS = ["*", "**", "a", "a*", "?", "[a]", "[!a]*", "{a,b}", "*.jpg", "*.{jpg,png}", ".b"]


@pytest.fixture(scope="module")
def twins(tmp_path_factory):
    root = tmp_path_factory.mktemp("twins")
    for name in NAMES:
        write(root / name, b"x")
        fsspec.filesystem("memory").pipe_file(f"twins/{name}", b"x")
    return str(root), "memory://twins"


@settings(max_examples=300)
@given(st.lists(st.sampled_from(PARTS), min_size=1, max_size=3), st.sampled_from(["", "/"]))
def test_a_pattern_matches_as_on_disk(twins, parts, end):
    def matches(root):
        try:
            found = expand(*places([f"{root}/{'/'.join(parts)}{end}"], None))
        except fl.errors.NotFoundError:
            return None
        return [path.removeprefix(root) for path in found]

    assert matches(twins[1]) == matches(twins[0])


def test_a_list_may_span_servers(web, tmp_path):
    for number in range(2):
        write(tmp_path / f"{number}.jpg", picture(number))
    with FolderServer(tmp_path, Web) as other:
        data = fl.open([f"{web.url}/0.jpg", f"{other.url}/1.jpg"], label=[3, 4])
        assert list(data) == [{"image": picture(n), "label": 3 + n} for n in range(2)]


def test_urls_that_differ_only_in_their_queries(tmp_path):
    class Downloads(Web):
        def answer(self, target):
            self.send_file(tmp_path / self.query["id"])

    for number in range(2):
        write_tfrecord(tmp_path / str(number), labelled(2, 2 * number))
    with FolderServer(tmp_path, Downloads) as server:
        data = fl.open([f"{server.url}/download?id={number}" for number in range(2)])
        assert [sample["label"] for sample in data] == [0, 1, 2, 3]
