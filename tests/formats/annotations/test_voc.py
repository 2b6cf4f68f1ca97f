import shutil
from xml.etree import ElementTree

import numpy as np
import pytest
from annotated import SCENES, assert_scenes, causes, voc_xml, write, write_images, write_voc
from pictures import encoded

import feedline as fl


@pytest.fixture
def root(tmp_path):
    root = tmp_path / "VOCdevkit/VOC2012"
    write_voc(root / "JPEGImages", root / "Annotations")
    for name, text in {"train": "a\nb\nc\n", "val": "c\n", "cat_val": "c  1\n"}.items():
        write(root / f"ImageSets/Main/{name}.txt", text)
    return root


@pytest.mark.parametrize("split", ["train", "test"])
def test_the_real_set(shared, split):
    data = fl.open(shared / "voc", split)
    stems = (shared / f"voc/ImageSets/Main/{split}.txt").read_text().split()
    assert data.column("image_id") == stems and data.classes == ["Platelets", "RBC", "WBC"]
    for sample, stem in zip(data, stems, strict=True):
        objects = ElementTree.parse(shared / f"voc/Annotations/{stem}.xml").findall("object")
        assert [data.classes[n] for n in sample["box_labels"]] == [
            o.findtext("name") for o in objects
        ]
        sides = ("ymin", "xmin", "ymax", "xmax")
        pixels = np.array([[float(own.findtext(f"bndbox/{s}")) for s in sides] for own in objects])
        np.testing.assert_allclose(
            sample["boxes"] * [480, 640, 480, 640], pixels - [1, 1, 0, 0], atol=1e-3
        )


def test_lists_choose_the_images_and_share_the_classes(root):
    assert_scenes(fl.open(root.parent, "train"))
    assert_scenes(data := fl.open(root, "validation"), {"c.jpg": SCENES["c.jpg"]})
    assert data.classes == ["cat", "dog"]
    assert fl.open(root, "val", classes=["background", "cat"])[0]["box_labels"].tolist() == [1]
    with pytest.raises(fl.FeedlineError, match="has the splits 'train', 'val'"):
        fl.open(root)


def test_two_years_together(root):
    other = shutil.copytree(root, root.with_name("VOC2007"))
    assert_scenes(fl.open([other, root], "train")[3:])
    with pytest.raises(fl.FeedlineError, match=r"(?s)several ways.*VOC2007.*VOC2012"):
        fl.open(root.parent, "train")


def test_a_root_with_class_masks_gives_boxes_when_asked(root):
    for name in "abc":
        write(
            root / f"SegmentationClass/{name}.png", encoded(np.ones((40, 80, 1), np.uint8), "PNG")
        )
    write(root / "ImageSets/Segmentation/train.txt", "a\nb\nc\n")
    assert "mask" in fl.open(root, "train").fields
    for arguments in {"targets": "boxes"}, {"targets": ("boxes",)}, {"format": "voc"}:
        assert_scenes(fl.open(root, "train", **arguments))


@pytest.mark.parametrize(
    ("images", "xml"), [(".", "."), ("images", "annotations"), ("img", "xmls")]
)
def test_folders_without_lists(tmp_path, images, xml):
    write_voc(tmp_path / "set" / images, tmp_path / "set" / xml)
    assert_scenes(fl.open(tmp_path / "set"))


def test_split_folders_share_their_classes(tmp_path):
    dogs = {"d.jpg": SCENES["a.jpg"][:1]}
    write_voc(tmp_path / "train", tmp_path / "train")
    write_voc(tmp_path / "valid", tmp_path / "valid", dogs)
    for data in fl.open(tmp_path, "val"), fl.open(tmp_path / "valid"):
        assert_scenes(data, dogs)
        assert data.classes == ["cat", "dog"]


def test_difficult_objects_and_parts(root):
    part = "<part><name>head</name><bndbox><xmin>1</xmin><ymin>1</ymin></bndbox></part>"
    write(
        root / "Annotations/c.xml",
        voc_xml("c.jpg", SCENES["c.jpg"], f"<difficult>1</difficult>{part}"),
    )
    assert_scenes(data := fl.open(root, "train", extra=["difficult"]))
    assert [sample["difficult"].tolist() for sample in data] == [[0, 0], [], [1]]
    assert_scenes(fl.open(root, "train", difficult=False), SCENES | {"c.jpg": []})


def test_a_size_of_zero_is_read_from_the_image(root):
    path = root / "Annotations/a.xml"
    write(path, path.read_text().replace("<width>80", "<width>0"))
    assert_scenes(fl.open(root, "train"))


def test_a_test_set_has_no_files(root):
    write_images(root / "JPEGImages", ["t.jpg"])
    write(root / "ImageSets/Main/test.txt", "t\n")
    assert_scenes(fl.open(root, "test"), {"t.jpg": []})
    write(root / "ImageSets/Main/test.txt", "a\nt\n")
    assert "t.xml: the file does not exist" in causes(fl.open(root, "test"))[1]


GOOD = voc_xml("c.jpg", SCENES["c.jpg"])
LAUGHS = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(12))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (GOOD[:-30], "XML is broken"),
        ("", "XML is broken"),
        (GOOD.replace("<xmax>70", "<xmax>30"), "object 1: the box [51, 23, 30, 38] is inverted"),
        (GOOD.replace("<xmax>70", "<xmax>?"), "finite"),
        (GOOD.replace("cat", ""), "no <name>"),
        (GOOD.replace("<width>80", "<width>160"), "it is 80x40, but"),
        (f'<!DOCTYPE a [<!ENTITY e0 "ha">{LAUGHS}]>' + GOOD.replace("cat", "&e12;"), "entity"),
        ('<!DOCTYPE a [<!ENTITY e SYSTEM "a.xml">]>' + GOOD.replace("cat", "&e;"), "entity"),
    ],
    ids=lambda text: str(len(text)),
)
def test_a_bad_file_spoils_only_its_image(root, text, cause):
    assert not causes(fl.open(root, "train"))
    path = write(root / "Annotations/c.xml", text)
    ((index, found),) = causes(fl.open(root, "train")).items()
    assert index == 2 and str(path) in found and cause in found
