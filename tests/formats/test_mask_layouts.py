"""Images with masks, and aligned images, as they are published."""

import numpy as np
import pytest
from image_folders import write
from layout_files import follow_hints, named, put
from PIL import Image

import feedline as fl
from feedline.errors import DataWarning, SplitError

pytestmark = pytest.mark.filterwarnings("error::feedline.errors.DataWarning")

STRIPES = np.arange(48).reshape(6, 8) % 3
COLOURS = np.array([(0, 0, 0), (128, 64, 128), (0, 255, 9)], np.uint8)


def put_pixels(path, pixels):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels if pixels.dtype == np.uint16 else pixels.astype(np.uint8)).save(path)


def masks(data, **options):
    with fl.Loader(data, fl.Decode(), batch_size=len(data), threads=1, **options) as loader:
        return np.array(loader.peek()["mask"])


@pytest.mark.parametrize(
    ("image", "mask"),
    [
        ("images/{split}/{n}.jpg", "annotations/{split}/{n}.png"),
        ("{split}/images/{n}.jpg", "{split}/masks/{n}.png"),
        ("{split}/{n}.jpg", "{split}_masks/{n}_mask.gif"),
        ("set/{split}/{n}.png", "set/{split}_labels/{n}_L.png"),
        ("{split}/{n}.png", "{split}annot/{n}.png"),
        ("{split}/photos/{n}.jpg", "{split}/masks/{n}.png"),
        ("{split}/{n}.jpg", "{split}/masks/{n}.png"),
        ("{split}/{n}.jpg", "{split}/mask_{n}.png"),
        ("{split}/image_{n}.png", "{split}/mask_{n}.png"),
        ("{split}/case_{n}/image.png", "{split}/case_{n}/mask.png"),
        ("{split}/{n}_sat.jpg", "{split}/{n}_mask.png"),
        ("{split}/p{n}.rf.a.jpg", "{split}/p{n}.rf.a_mask.png"),
        ("{split}/img/image_{n}.jpg", "{split}/gt/label_{n}.png"),
        ("{split}/case_{n}/scan.tif", "{split}/case_{n}/scan_mask.tif"),
        ("A_{split}_Input/A_{n}.jpg", "A_{split}_GroundTruth/A_{n}_segmentation.png"),
    ],
)
def test_masks_are_found(tmp_path, image, mask):
    for split, numbers in (("train", (1, 2, 10)), ("val", (3, 4))):
        for n in numbers:
            write(tmp_path, image.format(split=split, n=n))
            put_pixels(tmp_path / mask.format(split=split, n=n), np.full((6, 8), n))
    data = fl.open(tmp_path, "train")
    numbers = [1, 2, 10] if mask.endswith("gif") else masks(data)[:, 0, 0].tolist()
    assert (data.fields, sorted(numbers)) == (("mask",), [1, 2, 10])
    paths = [str(tmp_path / image.format(split="train", n=n)) for n in numbers]
    assert mask.endswith("gif") or [data.locate(n) for n in range(3)] == paths
    assert len(fl.open(tmp_path, "validation")) == 2
    assert fl.open(tmp_path, "train", mask=False).column("name") == data.column("name")
    with pytest.raises(SplitError):
        fl.open(tmp_path)


def test_masks_win_over_run_lengths_and_scene_names_and_test_has_none(tmp_path):
    write(tmp_path, "images/train/a_1.jpg", "images/test/a_2.jpg")
    put_pixels(tmp_path / "masks/train/a_1.png", STRIPES)
    put(tmp_path / "train_masks.csv", "img,rle_mask", "a_1.jpg,1 4 9 2")
    put(tmp_path / "sceneCategories.txt", "a_1 attic")
    assert (fl.open(tmp_path, "train").fields, fl.open(tmp_path, "test").fields) == (("mask",), ())


@pytest.mark.parametrize(
    "form", [("{c}/{c}.png", "{c}/{c}_mask.png"), ("{c}/images/1.png", "{c}/masks/1.png")]
)
def test_classes_and_masks_together(tmp_path, form):
    for number, name in enumerate(["benign", "normal"]):
        write(tmp_path, form[0].format(c=name))
        put_pixels(tmp_path / form[1].format(c=name), np.full((6, 8), number))
    data = fl.open(tmp_path)
    assert data.classes == ["benign", "normal"]
    assert data.column("label").tolist() == masks(data)[:, 0, 0].tolist() == [0, 1]


def test_cityscapes_and_its_19_classes(tmp_path):
    ids = np.array([0, 7, 26, 33])[np.arange(48).reshape(6, 8) % 4]
    for split in ("train", "val"):
        for name in (f"{split}/ulm/ulm_000001", f"{split}/jena/jena_000002"):
            write(
                tmp_path, f"leftImg8bit/{name}_leftImg8bit.png", f"gtFine/{name}_gtFine_color.png"
            )
            put_pixels(tmp_path / f"gtFine/{name}_gtFine_labelIds.png", ids)
            put_pixels(tmp_path / f"gtFine/{name}_gtFine_instanceIds.png", ids + 1)
    assert np.array_equal(masks(fl.open(tmp_path, "val")), [ids, ids])
    data = fl.open(tmp_path, "val", mask_ids="cityscapes")
    assert masks(data)[0, 0, :4].tolist() == [255, 0, 13, 18]
    assert (len(data.classes), data.classes[13]) == (19, "car")
    other = fl.open(tmp_path, "val", mask_ids={26: 1}, other_pixels=0)
    assert np.array_equal(masks(other)[0], ids == 26)
    assert other.fingerprint() != data.fingerprint()


def test_several_files_for_each_image_are_asked_about(tmp_path):
    for n in (1, 2):
        write(tmp_path, f"images/{n}.jpg")
        put_pixels(tmp_path / f"masks/{n}_liver.png", STRIPES * 0)
        put_pixels(tmp_path / f"masks/{n}_tumour.png", STRIPES * 0 + 1)
    assert [masks(data).max() for data in follow_hints(tmp_path)] == [0, 1]


def test_voc_lists_and_missing_partners(tmp_path):
    write(tmp_path / "VOC/JPEGImages", *(f"2007_{n}.jpg" for n in range(4)))
    for n in range(3):
        put_pixels(tmp_path / f"VOC/SegmentationClass/2007_{n}.png", STRIPES * 0 + n)
        put_pixels(tmp_path / f"VOC/SegmentationObject/2007_{n}.png", STRIPES)
    with pytest.warns(DataWarning, match="1 images without a mask"):
        assert [len(data) for data in follow_hints(tmp_path)] == [3]
    put(tmp_path / "VOC/ImageSets/Segmentation/train.txt", "2007_0")
    put(tmp_path / "VOC/ImageSets/Segmentation/val.txt", "2007_1", "2007_2")
    put(tmp_path / "VOC/ImageSets/Main/val.txt", "2007_3")
    assert masks(fl.open(tmp_path, "val"))[:, 0, 0].tolist() == [1, 2]
    with pytest.raises(SplitError, match="'train', 'val'"):
        fl.open(tmp_path)


@pytest.fixture
def coloured(tmp_path):
    write(tmp_path, "set/images/1.jpg")
    put_pixels(tmp_path / "set/masks/1.png", COLOURS[STRIPES])
    return tmp_path / "set"


@pytest.mark.parametrize(
    "palette",
    [
        COLOURS,
        ["#000000", "#804080", "#00FF09"],
        {(0, 255, 9): 2, (0, 0, 0): 0, (128, 64, 128): 1},
        {"void": (0, 0, 0), "road": (128, 64, 128), "tree": [0, 255, 9]},
    ],
)
def test_a_palette(coloured, palette):
    assert np.array_equal(masks(fl.open(coloured, palette=palette))[0], STRIPES)


@pytest.mark.parametrize(
    ("name", "line"),
    [
        ("class_dict.csv", "{},{},{},{}"),
        ("label_colors.txt", "{1} {2} {3}\t{0}"),
        ("labelmap.txt", "{}:{},{},{}::"),
    ],
)
def test_a_palette_that_comes_with_the_data(coloured, name, line):
    names = ["void", "road 2b", "tree"]
    put(
        coloured / name,
        "# name,r,g,b",
        *(line.format(n, *c) for n, c in zip(names, COLOURS, strict=True)),
    )
    data = fl.open(coloured)
    assert data.classes == names and np.array_equal(masks(data)[0], STRIPES)


def test_colours_without_a_class(coloured):
    (as_images,) = follow_hints(coloured, "palette=")
    assert as_images.schema["target"].kind == "image"
    with pytest.raises(fl.SampleError, match=r"colour \(0, 255, 9\).*other_pixels=255"):
        masks(fl.open(coloured, palette=COLOURS[:2]))
    data = fl.open(coloured, palette=COLOURS[:2], other_pixels=255)
    assert np.array_equal(masks(data)[0], np.where(STRIPES == 2, 255, STRIPES))


def test_a_palette_holds_through_caches_and_stores(coloured, tmp_path):
    for palette, right in (COLOURS, STRIPES), (COLOURS[::-1], 2 - STRIPES):
        data = fl.open(coloured, palette=palette)
        for cache in "concatenated", "after-1":
            for _ in ("filling", "reading"):
                assert np.array_equal(
                    masks(data, cache=cache, cache_dir=tmp_path / "kept")[0], right
                )
    assert np.array_equal(masks(fl.prepare(data, to=tmp_path / "store"))[0], right)


def test_a_table_of_images_and_masks(tmp_path):
    write(tmp_path, "train/1_sat.jpg", "valid/2_sat.jpg")
    put_pixels(tmp_path / "train/1_mask.png", COLOURS[STRIPES])
    rows = "1,train,train/1_sat.jpg,train/1_mask.png", "2,valid,valid/2_sat.jpg,"
    put(tmp_path / "metadata.csv", "image_id,split,sat_image_path,mask_path", *rows)
    put(tmp_path / "class_dict.csv", "name,r,g,b", "a,0,0,0", "b,128,64,128", "c,0,255,9")
    assert np.array_equal(masks(fl.open(tmp_path, "train"))[0], STRIPES)
    assert fl.open(tmp_path, "valid").fields == ()


def test_class_folders_with_mask_in_their_names(tmp_path):
    write(tmp_path, "face/1.jpg", "face_mask/1.jpg", "face_mask/2.jpg", "other/3.jpg")
    assert named(fl.open(tmp_path))["2.jpg"] == "face_mask"


def peek(data, *steps):
    with fl.Loader(data, fl.Pipeline(*steps), batch_size=len(data), threads=1) as loader:
        return {name: np.array(value) for name, value in loader.peek().items()}


def test_low_and_high_resolution(tmp_path):
    rng = np.random.default_rng(0)
    for split in ("train", "valid"):
        for name in ("0001", "0002"):
            low = rng.integers(0, 256, (6, 8, 3))
            put_pixels(tmp_path / f"set/DIV2K_{split}_LR/X4/{name}x4.png", low)
            put_pixels(tmp_path / f"set/DIV2K_{split}_HR/{name}.png", low.repeat(4, 0).repeat(4, 1))
    folders = {"hr": "DIV2K_train_HR", "lr": "DIV2K_train_LR/X4"}
    data = fl.open(tmp_path / "set", image=folders)
    assert data[0]["hr"] == data[0]["image"] != data[0]["lr"]
    for own in data, data[::-1] + data, fl.prepare(data, to=tmp_path / "store"):
        batch = peek(own, fl.Decode(), fl.RandomCrop(4), fl.RandomHorizontalFlip())
        assert batch["hr"].shape[1:] == (16, 16, 3)
        assert np.array_equal(batch["hr"][:, ::4, ::4], batch["lr"])


@pytest.mark.parametrize(
    ("form", "places"),
    [
        ("train/{side}/{n}.png", {"left": "left", "right": "right"}),
        ("{side}/train/{n}.png", {"left": "left", "right": "right"}),
        ("train/{n}_{side}.png", {"left": "*_left.png", "right": "*_right"}),
        ("train/scene{n}/{side}.png", {"left": "*/left.png", "right": "*/right.png"}),
    ],
)
def test_stereo(tmp_path, form, places):
    for n in (1, 2):
        put_pixels(tmp_path / form.format(side="left", n=n), STRIPES * 0 + n)
        put_pixels(tmp_path / form.format(side="right", n=n), STRIPES * 0 + 10 * n)
    batch = peek(fl.open(tmp_path, "train", image=places), fl.Decode())
    assert (batch["left"][:, 0, 0, 0].tolist(), batch["right"][:, 0, 0, 0].tolist()) == (
        [1, 2],
        [10, 20],
    )


def test_aligned_folders_are_not_taken_for_classes(tmp_path):
    write(tmp_path, "HR/1.png", "HR/2.png", "LR/1x2.png", "LR/2x2.png")
    aligned, as_classes = follow_hints(tmp_path)
    assert (aligned[0].keys(), as_classes.classes) == ({"image", "hr", "lr"}, ["HR", "LR"])


def test_depth_of_16_bits_and_many_bands(tmp_path):
    import tifffile

    bands = np.random.default_rng(0).integers(0, 65536, (2, 6, 8, 6), np.uint16)
    for name, pixels in zip(("before", "after"), bands, strict=True):
        (tmp_path / name).mkdir()
        tifffile.imwrite(
            tmp_path / name / "1.tif", pixels, photometric="minisblack", planarconfig="contig"
        )
    put_pixels(tmp_path / "heights/1.png", (STRIPES * 20001).astype(np.uint16))
    places = {"before": "before", "after": "after", "depth": "heights"}
    data = fl.open(tmp_path, image=places, kinds={"depth": "map", "before": "image"})
    batch = peek(data, fl.Decode(channels="all"), fl.Rescale(0, 1))
    np.testing.assert_allclose([batch["before"][0], batch["after"][0]], bands / 65535, atol=1e-6)
    assert np.array_equal(batch["depth"][0], STRIPES * 20001)


def test_a_palette_file_goes_by_its_titles(coloured):
    rows = (f"{b};{g};{r};{n};checked" for n, (r, g, b) in zip("xyz", COLOURS, strict=True))
    file = put(coloured / "class_dict.csv", "B;G;R;Name;note", *rows)
    data = fl.open(coloured)
    assert data.classes == list("xyz") and np.array_equal(masks(data)[0], STRIPES)
    put(file, "name,r,g,b", "x,n/a,0,0", "y,128,64,128")
    with pytest.raises(ValueError, match="'x' has no colour"):
        fl.open(coloured)
