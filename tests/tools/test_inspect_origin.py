"""`inspect` says what was found, where the labels are from, and what else opens."""

import tracemalloc

from image_folders import write
from layout_files import put

import feedline as fl
from feedline.tools.inspection.inspection import inspect_data
from feedline.tools.inspection.text import inspection_text


def test_labels_captions_and_the_other_ways(tmp_path):
    write(tmp_path, "camera_a/1.jpg", "camera_b/2.jpg")
    put(tmp_path / "meta.csv", "file,dx,caption", "1.jpg,mole,on the arm", "2.jpg,wart,on a foot")
    report = inspect_data([str(tmp_path)], {}, 0)
    text = inspection_text(report)
    assert "found      labels and captions in 'meta.csv'" in text
    assert "taken from the column 'dx' of 'meta.csv'" in text
    assert "'on the arm'" in text and "characters: 9 to 10" in text
    (other,) = report["splits"][0]["others"]
    assert f"also opens {other['python']}  # a folder for each class" in text
    assert eval(other["python"], {"fl": fl}).classes == ["camera_a", "camera_b"]


def test_many_labels_are_counted_as_lists(tmp_path):
    write(tmp_path, "a.png")
    put(
        tmp_path / "t.csv",
        "file,labels",
        *(f"a.png,c{n % 9000}|c{n * 7 % 9000}" for n in range(9000)),
    )
    fl.open(tmp_path / "t.csv")
    tracemalloc.start()
    report = inspect_data([str(tmp_path / "t.csv")], {}, 1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(report["splits"][0]["labels"]["counts"]) == 9000
    assert peak < 9000 * 9000  # A byte for each cell of the dense matrix.
