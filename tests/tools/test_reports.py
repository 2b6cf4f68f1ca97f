"""Ranking and reports, on made-up measurements whose answers can be worked out by hand."""

import csv
import json
import math
import re
from dataclasses import replace
from html.parser import HTMLParser

import pytest
from hypothesis import given
from hypothesis import strategies as st
from typer.testing import CliRunner

import feedline as fl
from feedline.cli import app
from feedline.tools.profiling.results import Result, StepTime

GB = 10**9
HOSTILE = '=cmd|"<script>alert(1)</script>\x1b[31m[bold]\n, é'


def result(name, speed, offline=0.0, extra=0, stored=None, **others):
    values = dict.fromkeys(["read_us", "native_us", "pillow_us", "python_us"], 10.0) | {
        "after": 2 * bool(extra),
        "cache": "after-2" if extra else name,
        "samples": 100,
        "dataset_samples": 10_000,
        "runs": 3,
        "images_per_s": speed,
        "images_per_s_std": speed / 50,
        "images_per_s_min": speed * 0.98,
        "images_per_s_max": speed * 1.02,
        "offline_seconds": offline,
        "stored_bytes": stored or extra or GB,
        "extra_bytes": extra,
        "source_bytes": GB,
        "disk_read_bytes": 0,
        "cpu_us_per_image": 40.0,
        "peak_memory_bytes": GB // 10,
        "free_memory_bytes": 64 * GB,
        "batch_size": 64,
    }
    return Result(name=name, **values | others)


@pytest.fixture
def found():
    """An epoch takes 100, 50, 10 and 20 seconds."""
    return fl.Profile(
        [
            result("fully-online", 100.0),
            result("concatenated", 200.0, 60.0, GB),
            result("2-resize", 1000.0, 400.0, 3 * GB),
            result("3-rescale", 500.0, 800.0, 11 * GB),
        ],
        steps=[StepTime("Decode", 900.0), StepTime("Resize", 300.0)],
    )


def names(profile):
    return [one.name for one in profile]


def test_the_fastest_comes_first(found):
    assert names(found) == ["2-resize", "3-rescale", "concatenated", "fully-online"]
    assert found.best is found[0] is found["2-resize"]
    assert [row["speedup"] for row in found.summary()] == [10, 5, 2, 1]
    assert [row["relative_size"] for row in found.summary()] == [3, 11, 1, 1]


def test_the_score_is_prestos_with_the_best_first(found):
    scores = {row["name"]: row["score"] for row in found.rank(weights=(1, 2, 3)).summary()}
    assert list(scores) == ["2-resize", "concatenated", "fully-online", "3-rescale"]
    expected = [0.5 + 2 * 0.8 + 3, 0.925 + 2 + 3 / 9, 1 + 2, 3 * 4 / 9]
    assert list(scores.values()) == pytest.approx(expected)


@given(st.lists(st.tuples(*[st.sampled_from([1.0, 7.0])] * 3), min_size=1, max_size=4))
def test_constant_columns_give_no_nan(rows):
    results = [result(str(n), t, p, int(s)) for n, (p, s, t) in enumerate(rows)]
    scores = [row["score"] for row in fl.Profile(results).rank(weights=(1, 1, 1)).summary()]
    assert all(map(math.isfinite, scores)) and scores == sorted(scores, reverse=True)


@pytest.mark.parametrize(
    ("ranking", "winner"),
    [
        ({"budget": "3GB"}, "2-resize"),
        ({"budget": 3 * GB - 1}, "concatenated"),
        ({"budget": 0}, "fully-online"),
        ({"epochs": 1}, "fully-online"),
        ({"epochs": 8}, "concatenated"),
        ({"epochs": 9}, "2-resize"),
        ({"epochs": 90, "budget": "2GB"}, "concatenated"),
        ({"weights": (1, 0, 0)}, "fully-online"),
    ],
)
def test_the_winner_of_each_ranking(found, ranking, winner):
    assert found.rank(**ranking).best.name == winner
    assert f"{winner} is the winner" in str(found.rank(**ranking))


def test_a_lead_within_the_spread_is_said_to_be(found):
    close = fl.Profile([result("indexed", 101.0), result("fully-online", 100.0)])
    assert "lead over fully-online is within" in str(close) and "lead over" not in str(found)


def test_nothing_wins_where_nothing_fits(found):
    none = fl.Profile(found.results[:2]).rank(budget="1GB")
    assert none.to_dict()["best"] is None and "over budget" in str(none)
    with pytest.raises(fl.FeedlineError, match=r"smallest takes 3\.0 GB"):
        _ = none.best


@pytest.mark.parametrize(
    "ranking",
    [
        {"weights": (1, 1)},
        {"weights": (0, 0, 0)},
        {"weights": (1, -1, 1)},
        {"weights": (1, math.nan, 1)},
        {"weights": (0, 0, 1), "epochs": 3},
        {"epochs": 0},
        {"budget": "lots"},
    ],
)
def test_bad_rankings_are_refused(found, ranking):
    with pytest.raises(fl.FeedlineError, match=next(iter(ranking))):
        found.rank(**ranking)


def test_extrapolation_scales_all_but_speed_and_warns_about_memory(found):
    large = found.extrapolate(size="10GB")
    assert large.results == found.extrapolate(100_000).results
    best = large.best
    assert (best.stored_bytes, best.offline_seconds, best.epoch_seconds) == (30 * GB, 4000, 100)
    assert best.images_per_s == 1000 and 'cache_budget="37.5 GB"' in best.code
    assert not found.warnings and "cache_budget" not in found.best.code
    (warning,) = large.warnings
    assert "whole of 3-rescale will not" in warning and warning in str(large)
    assert not fl.Profile([replace(one, reading="cold") for one in large]).warnings


def test_settings_are_never_averaged_and_have_their_own_yardstick():
    rows = [
        result(name, speed * threads, threads=threads)
        for name, speed in [("fully-online", 10.0), ("indexed", 15.0)]
        for threads in (1, 4)
    ]
    assert [row["speedup"] for row in fl.Profile(rows).summary()] == [1.5, 1, 1.5, 1]
    assert "indexed, threads 4 is the winner" in str(fl.Profile(rows))


@pytest.mark.parametrize("text", [HOSTILE, "+1", "-1", "@a", " =1", "\t=1", "'=1", "'", "a\r\nb"])
def test_text_stays_text_in_csv_and_comes_back(text, tmp_path):
    found = fl.Profile([result(text, 5.0, data=text, pipeline=text, tag=text)])
    found.to_csv(tmp_path / "new" / "p.csv")
    with (tmp_path / "new" / "p.csv").open(newline="", encoding="utf-8") as file:
        cells = [cell for row in csv.reader(file) for cell in row]
    assert not any(re.match(r"\s*[=+\-@]|[\t\r]", cell) for cell in cells)
    assert fl.Profile.load(tmp_path / "new" / "p.csv").results == found.results


def test_a_csv_that_a_spreadsheet_saved_loads_or_is_explained(found, tmp_path):
    found.to_csv(path := tmp_path / "p.csv")
    saved = path.read_text()
    path.write_text(saved.replace("3000000000", "3E+09") + ",,,\n\n", encoding="utf-8-sig")
    assert fl.Profile.from_csv(path).results == found.results
    for damaged, cause in [
        (saved.replace(",", ";").encode(), "commas"),
        (saved.encode("utf-16"), "UTF-8"),
        (saved.replace(",1000.0,", ",fast,").encode(), "row 2: images_per_s .* 'fast'"),
        (saved.replace(",1000.0,", ",0,").encode(), "row 2: images_per_s"),
        (saved.encode()[:-250], "row 5"),
        (b"", "no results"),
    ]:
        path.write_bytes(damaged)
        with pytest.raises(fl.FeedlineError, match=cause):
            fl.Profile.from_csv(path)


def test_json_keeps_everything(found, tmp_path):
    ranked = found.rank(weights=(1, 0, 1), budget="5GB")
    ranked.to_json(path := tmp_path / "p.json")
    assert json.loads(path.read_text())["best"]["code"] == ranked.best.code
    assert fl.Profile.load(path).to_dict() == ranked.to_dict()
    for other in "[1]", "{", '{"version": 2}':
        path.write_text(other)
        with pytest.raises(fl.FeedlineError, match=r"p\.json"):
            fl.Profile.load(path)


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data


def test_the_page_plots_each_result_and_needs_nothing_else(found, tmp_path):
    found.to_html(tmp_path / "p.html")
    page = Page(tmp_path / "p.html")
    points = [(float(a["cx"]), float(a["cy"])) for tag, a in page.tags if tag == "circle"]
    online, packed, floats, resized = points
    assert online[0] == packed[0] < resized[0] < floats[0]
    assert online[1] > packed[1] > floats[1] > resized[1]
    assert found.best.code in page.text and "Decode900 µs" in page.text
    assert not any({"src", "href"} & attributes.keys() for _, attributes in page.tags)


def test_the_reports_explain_every_column_and_strategy(found, tmp_path):
    ranked = found.rank(epochs=3)
    ranked.to_html(tmp_path / "p.html")
    page, lines = Page(tmp_path / "p.html"), str(ranked).split("\n")
    titles = re.split(r"  +", lines[3].strip())[1:]
    assert {"offline", "CPU µs", "total"} <= set(titles)
    explained = dict(m.groups() for line in lines if (m := re.fullmatch(r"  (.+?)  +(.+)", line)))
    for term in ["~", *titles, *(each.name for each in ranked)]:
        assert term + explained[term] in page.text


def test_estimates_are_marked(tmp_path):
    def marked(profile):
        titles, row = (re.split(r"  +", line.strip()) for line in str(profile).split("\n")[3:5])
        profile.to_html(tmp_path / "p.html")
        assert "".join(row) in Page(tmp_path / "p.html").text
        return [title for title, cell in zip(titles, row, strict=True) if cell.startswith("~")]

    row = replace(result("1-decode", 500.0), offline_seconds=2.0, samples=50, dataset_samples=50)
    assert marked(fl.Profile([row])) == ["epoch"]
    assert marked(fl.Profile([row]).extrapolate(5000)) == ["stored", "size", "offline", "epoch"]


def test_text_stays_text_on_the_page_and_the_terminal(tmp_path):
    fields = dict.fromkeys(["data", "pipeline", "tag", "problem", "cache", "reading"], HOSTILE)
    rows = [result(HOSTILE, 5.0, **fields), result("other\udcff", 1.0)]
    found = fl.Profile(rows, steps=[StepTime(HOSTILE, 1.0)], notes=[HOSTILE + "."])
    found.to_html(tmp_path / "p.html")
    page = Page(tmp_path / "p.html")
    assert "script" not in dict(page.tags) and "<script>alert(1)</script>" in page.text
    assert all(line.isprintable() for line in str(found).split("\n"))
    assert r"\x1b[31m[bold]\n, é" in str(found)


def test_the_code_never_asks_for_more_memory_than_is_free():
    large = {"name": "2-resize", "speed": 1000.0, "extra": 400 * GB}
    assert 'cache_budget="500.0 GB"' in result(**large).code
    assert 'cache_budget="51.2 GB"' in result(**large, reading="memory").code


@pytest.mark.parametrize(("target", "samples"), [("1,281,167", 1_281_167), ("3GB", 30_000)])
def test_the_command_extrapolates_to_a_count_or_a_size(found, tmp_path, target, samples):
    found.to_json(saved := str(tmp_path / "profile.json"))
    done = CliRunner().invoke(app, ["profile", "--load", saved, "--extrapolate", target, "--json"])
    assert json.loads(done.stdout)["best"]["dataset_samples"] == samples


def test_a_slip_in_extrapolate_is_found_before_anything_runs():
    done = CliRunner().invoke(app, ["profile", "nowhere", "--extrapolate", "lots"])
    assert "--extrapolate must be" in str(done.exception)
