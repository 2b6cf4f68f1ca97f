import numpy as np
import pytest
from image_folders import images_by_row, picture, write

import feedline as fl
from feedline.io.arena import Arena

PAIRED = {"image": "images", "mask": "masks"}


def write_pairs(root, images="images", masks="masks", stems=("a", "a-1", "b.v2"), suffix=""):
    write(root, *(f"{images}/{stem}.jpg" for stem in stems))
    return write(root, *(f"{masks}/{stem}{suffix}.png" for stem in stems), mode="L")


def test_pairs_are_matched_by_stem(tmp_path):
    data = fl.open(write_pairs(tmp_path), **PAIRED)
    assert data.column("name") == ["a-1.jpg", "a.jpg", "b.v2.jpg"]
    masks = [picture(f"masks/{stem}.png", mode="L") for stem in ("a-1", "a", "b.v2")]
    assert data.column("mask") == masks
    assert data[1] == {"image": picture("images/a.jpg"), "mask": masks[1]}


@pytest.mark.parametrize("layout", ["{split}/{kind}", "{kind}/{split}"])
def test_splits(tmp_path, layout):
    for split, stems in (("train", "ab"), ("val", "c")):
        folders = [layout.format(split=split, kind=kind) for kind in ("images", "masks")]
        write_pairs(tmp_path, *folders, stems)
    assert fl.open(tmp_path, "validation", **PAIRED).column("name") == ["c.jpg"]
    with pytest.raises(ValueError, match="split="):
        fl.open(tmp_path, **PAIRED)
    assert (
        fl.open(tmp_path, "train").fingerprint()
        == fl.open(tmp_path, "train", **PAIRED).fingerprint()
    )


@pytest.mark.parametrize("masks", ["masks", "images"])
def test_a_suffix_on_the_masks(tmp_path, masks):
    write_pairs(tmp_path, masks=masks, suffix="_mask")
    data = fl.open(tmp_path, image="images", mask=masks, mask_suffix="_mask")
    assert (len(data), data[1]["mask"]) == (3, picture(f"{masks}/a_mask.png", mode="L"))


@pytest.mark.parametrize(
    ("name", "size", "message"),
    [
        ("images/c.jpg", (8, 6), "1 images without a mask: 'c.jpg'"),
        ("masks/c.png", (8, 6), "1 masks without an image: 'c.png'"),
        ("images/a.png", (8, 6), "both 'a.jpg' and 'a.png'"),
        ("masks/a.png", (6, 8), r"a\.jpg is 8x6.*a\.png is 6x8"),
    ],
)
def test_refusals(tmp_path, name, size, message):
    write(write_pairs(tmp_path), name, size=size)
    with pytest.raises(ValueError, match=message):
        fl.open(tmp_path, **PAIRED)


def test_a_misspelt_folder(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"no folder 'mask'.*'masks'"):
        fl.open(write_pairs(tmp_path), image="images", mask="mask")


@pytest.mark.parametrize(
    "folders", [("images", "masks"), ("JPEGImages", "SegmentationClass"), ("fotos", "kaarten")]
)
def test_a_pair_is_not_taken_for_two_classes(tmp_path, folders):
    write_pairs(tmp_path, *folders)
    if folders[0] == "fotos":  # Only their content suggests masks.
        with pytest.raises(ValueError, match="image='fotos', mask='kaarten'"):
            fl.open(tmp_path)
    else:
        assert fl.open(tmp_path).fields == ("mask",)
    assert fl.open(tmp_path, image=folders[0], mask=folders[1]).fields == ("mask",)
    assert fl.open(tmp_path, label=True).classes == list(folders)


@pytest.mark.parametrize("folders", [("cat", "dog"), ("with_mask", "without_mask")])
def test_classes_with_equal_file_names_are_not_taken_for_a_pair(tmp_path, folders):
    write(tmp_path, *(f"{folder}/{n}.jpg" for folder in folders for n in range(3)))
    assert fl.open(tmp_path).classes == list(folders)


def test_a_lost_mask_is_a_bad_sample(tmp_path):
    data = fl.open(write_pairs(tmp_path), **PAIRED)
    (tmp_path / "masks/a.png").unlink()
    fetched = data.fetch(np.arange(3), Arena())
    assert sorted(images_by_row(fetched)) == [0, 2]
    assert "masks/a.png" in fetched.errors[1]
    assert len(fetched.fields["mask"]) == 3
