"""npy, npz, mat and HDF5 files, and tables of pixels, as real datasets come."""

import gzip
import io
import pickle
import re
import tracemalloc
import zipfile

import h5py
import numpy as np
import pytest
import scipy.io
from archive_files import tarred
from record_files import picture, write

import feedline as fl
from feedline.errors import ArgumentError, FormatError, SampleError, SplitError, StorageError
from feedline.formats.arrays import hdf5, named


def smooth(count, height=12, width=12, channels=3):
    """Like photos in that neighbours are alike, and unlike in every turn and channel order."""
    n, y, x, c = np.indices((count, height, width, channels))
    return (5 * n + 3 * y + x + 60 * c).astype(np.uint8)


RGB, GREY, LABELS = smooth(5), smooth(5, channels=1), np.array([2, 0, 1, 1, 2])


def contents(data):
    samples = list(data)
    return np.stack([s["image"] for s in samples]), [s.get("label") for s in samples]


def check(data, images=RGB, labels=LABELS):
    found, found_labels = contents(pickle.loads(pickle.dumps(data)))
    assert found.dtype == images.dtype and np.array_equal(found, images)
    assert np.array_equal(found_labels, labels)
    assert data.column("label").dtype == np.asarray(labels).dtype


def save_hdf5(path, arrays, **options):
    with h5py.File(path, "w") as file:
        for key, array in arrays.items():
            file.create_dataset(key, data=array, **options)


def save_mat_7_3(path, arrays):
    with h5py.File(path, "w", userblock_size=512) as file:
        for key, array in arrays.items():
            packing = {"compression": "gzip"} if array.ndim == 2 else {}
            file.create_dataset(key, data=np.atleast_2d(array).T, **packing)
    with open(path, "r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file")


WRITERS = {
    "stored.npz": lambda path, arrays: np.savez(path, **arrays),
    "deflated.npz": lambda path, arrays: np.savez_compressed(path, **arrays),
    "plain.h5": save_hdf5,
    "chunked.h5": lambda path, arrays: save_hdf5(path, arrays, compression="gzip"),
    "plain.mat": scipy.io.savemat,
    "packed.mat": lambda path, arrays: scipy.io.savemat(path, arrays, do_compression=True),
    "new.mat": save_mat_7_3,
}


@pytest.fixture(params=WRITERS)
def saved(request, tmp_path):
    def save(**arrays):
        WRITERS[request.param](tmp_path / request.param, arrays)
        return tmp_path / request.param

    return save


@pytest.mark.parametrize("least_copied", [0, 1 << 20])
def test_splits_in_keys(saved, monkeypatch, least_copied):
    monkeypatch.setattr(named, "_LEAST_COPIED", least_copied)
    path = saved(x_train=RGB, y_train=LABELS, test_images=RGB[:2], test_labels=LABELS[:2, None])
    check(fl.open(path, "train"))
    check(fl.open(path.parent, "test"), RGB[:2], LABELS[:2])
    with pytest.raises(SplitError, match="'test', 'train'"):
        fl.open(path)


@pytest.mark.parametrize(
    "stored",
    [
        RGB.transpose(0, 3, 1, 2),
        RGB.transpose(1, 2, 3, 0),
        np.asfortranarray(RGB),
        RGB.astype(np.int64),
        RGB.astype(np.float64),
    ],
    ids=range(5),
)
def test_axes_and_wide_types(saved, stored):
    check(fl.open(saved(X=stored, y=np.eye(3)[LABELS])))


def test_masks_and_extras(saved):
    masks, depths = GREY[..., 0] % 3, GREY[..., 0] / np.float32(7)
    path = saved(images=RGB, labels=masks, depths=depths, age=LABELS / 2)
    data = fl.open(path, extra="age", kinds={"depths": "map"})
    batch = fl.Loader(data, fl.RandomHorizontalFlip(1), batch_size=5).peek()
    assert "label" not in batch and np.array_equal(batch["age"], LABELS / 2)
    assert np.array_equal(batch["mask"], masks[:, :, ::-1])
    assert np.array_equal(batch["depths"], depths[:, :, ::-1])


@pytest.mark.parametrize("save", [scipy.io.savemat, save_mat_7_3])
def test_svhn_calls_zero_ten(tmp_path, save):
    arrays = {"X": RGB.transpose(1, 2, 3, 0), "y": np.array([[10.0], [1], [9], [10], [2]])}
    for name in ("train_32x32.mat", "extra_32x32.mat", "other.mat"):
        save(tmp_path / name, arrays)
    check(fl.open(tmp_path / "other.mat"), labels=[10, 1, 9, 10, 2])
    for split in ("train", "extra"):
        check(fl.open(tmp_path, split), labels=[0, 1, 9, 0, 2])


def test_pcam_as_it_is_downloaded(tmp_path):
    for split, count in (("train", 5), ("valid", 2)):
        for key, array in (("x", RGB), ("y", LABELS.astype(np.uint8).reshape(5, 1, 1, 1))):
            save_hdf5(content := io.BytesIO(), {key: array[:count]})
            write(
                tmp_path / f"patch_level_2_split_{split}_{key}.h5.gz",
                gzip.compress(content.getvalue()),
            )
        write(tmp_path / f"patch_level_2_split_{split}_meta.csv", b",coord_y,coord_x\n0,1,2\n")
    check(fl.open(tmp_path, "val"), RGB[:2], LABELS[:2])
    check(fl.open(tmp_path / "patch_level_2_split_train_x.h5.gz"))


@pytest.mark.parametrize(
    "names",
    ["X y", "images labels", "Xtrain ytrain", "k-train-imgs k-train-labels", "photos species"],
)
def test_labels_in_a_file_beside_the_images(tmp_path, names):
    images, labels = (tmp_path / f"{name}.npy" for name in names.split())
    np.save(images, RGB)
    np.save(labels, LABELS)
    check(fl.open(tmp_path))
    if "photos" not in names:
        check(fl.open(images))


@pytest.mark.parametrize("count", [3, 4])
def test_too_few_labels_are_not_taken_for_another_axis(tmp_path, count):
    np.savez(tmp_path / "a.npz", x=RGB, y=LABELS[:count])
    with pytest.raises(FormatError, match="has 5 images, but"):
        fl.open(tmp_path)


def test_labels_that_name_no_split(tmp_path):
    for name, array in {"train_images": RGB, "test_images": RGB, "labels": LABELS}.items():
        np.save(tmp_path / name, array)
    check(fl.open(tmp_path, "train"))
    assert fl.open(tmp_path, "test").fields == ()
    (tmp_path / "labels.npy").rename(tmp_path / "labels.csv")
    with pytest.raises(FormatError, match=r"labels\.csv beside it"):
        fl.open(tmp_path, "train")
    assert fl.open(tmp_path, "train", label=False).fields == ()


@pytest.mark.parametrize(
    "text",
    [
        "Label\nowl\nant\ncat\ncat\nowl\n",
        "\ufeffowl\r\nant\r\ncat\r\ncat\r\nowl",
        "id;breed\n1;owl\n2;ant\n3;cat\n4;cat\n5;owl\n",
        ",0\n0,2\n1,0\n2,1\n3,1\n4,2\n",
        "".join(f"{label:.18e}\n" for label in LABELS),
    ],
)
def test_labels_in_a_table_beside_the_images(tmp_path, text):
    np.save(tmp_path / "images.npy", RGB)
    write(tmp_path / "Labels.csv", text.encode())
    check(fl.open(tmp_path))
    check(fl.open(tmp_path / "images.npy"))


@pytest.mark.parametrize(
    "text",
    ["id,label\n4,2\n3,0\n2,1\n1,1\n0,2\n", "label\n2\n0\n1\n1\n", "name\na\nb\nc\nd\ne\n"],
)
def test_a_table_that_may_be_in_another_order_is_refused(tmp_path, text):
    np.save(tmp_path / "images.npy", RGB)
    write(tmp_path / "labels.csv", text.encode())
    with pytest.raises(FormatError, match=r"labels\.csv beside it"):
        fl.open(tmp_path)


def test_tables_of_labels_give_all_splits_one_class_list(tmp_path):
    for split, names in ("train", "c a b b c"), ("val", "c c b b c"):
        np.save(tmp_path / f"x_{split}.npy", RGB)
        write(tmp_path / f"y_{split}.csv", "\n".join(["label", *names.split()]).encode())
    for data in fl.open(tmp_path, "val"), fl.open(tmp_path / "x_val.npy"):
        check(data, labels=np.array([2, 2, 1, 1, 2]))


def test_a_list_of_numbers_beside_the_images(tmp_path):
    np.save(tmp_path / "x.npy", RGB)
    np.savetxt(tmp_path / "y.txt", LABELS, "%d")
    check(fl.open(tmp_path))


@pytest.mark.parametrize("is_last", [False, True])
@pytest.mark.parametrize("border", [0, 1])
def test_a_table_without_a_header_has_its_labels_at_either_end(tmp_path, is_last, border):
    images = np.pad(smooth(5, 10, 10, 1), [(0, 0), (border, border), (border, border), (0, 0)])
    columns = [LABELS, images.reshape(5, -1)]
    np.savetxt(tmp_path / "a.csv", np.column_stack(columns[:: -1 if is_last else 1]), "%d", ",")
    check(fl.open(tmp_path), images)


@pytest.mark.parametrize("labels", [list("cabbc"), np.array(list("cabbc"), object)])
def test_labels_as_matlab_text_are_not_lost_unnoticed(tmp_path, labels):
    scipy.io.savemat(tmp_path / "a.mat", {"images": RGB, "labels": labels})
    with pytest.raises(FormatError, match="label=False"):
        fl.open(tmp_path)
    assert fl.open(tmp_path, label=False).fields == ()


def test_hdf5_with_a_user_block(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w", userblock_size=512) as file:
        file["images"], file["labels"] = RGB, LABELS
    check(fl.open(tmp_path))


def test_what_lies_beside_the_arrays(tmp_path):
    np.savez(tmp_path / "cells.npz", images=RGB, labels=LABELS)
    write(tmp_path / "preview.jpg", picture(0))
    check(fl.open(tmp_path))
    np.savez(tmp_path / "cells_64.npz", images=smooth(5, 64, 64), labels=LABELS)
    with pytest.raises(FormatError, match="several datasets"):
        fl.open(tmp_path)


@pytest.mark.parametrize("dtype", ["<f4", ">f4", "<u2"])
def test_hdf5_spells_out_its_byte_order(tmp_path, dtype):
    save_hdf5(tmp_path / "a.h5", {"x": RGB.astype(dtype)})
    with h5py.File(tmp_path / "a.h5") as file:
        each = [
            fl.from_arrays(own)
            for own in (RGB.astype(np.dtype(dtype).name), file["x"], file["x"][:])
        ]
    first, *others = (
        fl.Loader(data, fl.CenterCrop(4), batch_size=5).peek()["image"] for data in each
    )
    assert all(np.array_equal(first, other) for other in others)


def test_arrays_without_names(tmp_path):
    np.savez(tmp_path / "a.npz", GREY.reshape(5, -1), np.eye(20)[LABELS])
    check(fl.open(tmp_path), GREY)
    np.savez(tmp_path / "a.npz", RGB, LABELS)
    check(fl.open(tmp_path))


def test_downsampled_imagenet(tmp_path):
    rows = RGB.transpose(0, 3, 1, 2).reshape(5, -1)
    for name, part in {"train_data_batch_10": slice(3, 5), "train_data_batch_2": slice(3)}.items():
        np.savez(tmp_path / f"{name}.npz", data=rows[part], labels=LABELS[part], mean=rows.mean(0))
    np.savez(tmp_path / "val_data.npz", data=rows, labels=LABELS)
    check(fl.open(tmp_path, "train"))
    wide = smooth(5, 16, 16)
    batch = {"data": wide.transpose(0, 3, 1, 2).reshape(5, -1), "labels": LABELS.tolist()}
    check(fl.open(write(tmp_path / "pickled" / "val_data", pickle.dumps(batch, 2))), wide)


def test_flat_rows(tmp_path):
    def opened(rows, **options):
        np.savez(tmp_path / "a.npz", x=rows.reshape(5, -1), y=LABELS)
        return fl.open(tmp_path / "a.npz", **options)

    for stored, images in ((RGB, RGB), (RGB.transpose(0, 3, 1, 2), RGB), (GREY, GREY)):
        check(opened(stored), images)
    noise = np.random.default_rng(0).integers(0, 256, RGB.shape, np.uint8)
    with pytest.raises(FormatError, match='layout="CHW"'):
        opened(noise)
    check(opened(noise, layout="HWC"), noise)
    with pytest.raises(FormatError, match="shape="):
        opened(RGB[:, :5])
    check(opened(RGB[:, :5], shape=(5, 12, 3)), RGB[:, :5])


def test_labels_in_doubt_are_listed(tmp_path):
    save_hdf5(path := tmp_path / "galaxy.h5", {"images": RGB, "ans": LABELS, "ra": LABELS / 3})
    check(fl.open(path))
    save_hdf5(path, {"images": RGB, "kind": LABELS, "ra": LABELS / 3})
    with pytest.raises(FormatError, match="label='kind'"):
        fl.open(path)
    check(fl.open(path, label="kind"))
    assert fl.open(path, label=False).fields == ()
    with pytest.raises(ArgumentError, match=r"'kind' \(int64\[5\]\)"):
        fl.open(path, label="nothing")


def test_several_labels_stay_rows_in_every_split(tmp_path):
    rows = np.eye(3, dtype=np.uint8)[LABELS]
    np.savez(
        tmp_path / "a.npz", train_images=RGB, train_labels=1 - rows, val_images=RGB, val_labels=rows
    )
    check(fl.open(tmp_path, "val"), labels=rows.astype(np.float32))


@pytest.mark.parametrize("pattern", ["{key}_{split}.npy", "{split}/{key}.npy"])
def test_class_names_are_numbered_over_all_splits(tmp_path, pattern):
    for split, names in {"train": ["owl", "cat", "dog"], "val": ["owl", "dog"]}.items():
        for key, array in {"X": RGB[: len(names)], "y": np.array(names)}.items():
            (path := tmp_path / pattern.format(key=key, split=split)).parent.mkdir(exist_ok=True)
            np.save(path, array)
    for data in (
        fl.open(tmp_path, "val"),
        fl.open(tmp_path / pattern.format(key="X", split="val")),
    ):
        assert (data.classes, contents(data)[1]) == (["cat", "dog", "owl"], [2, 1])


def test_class_names_in_an_array_or_in_the_names_of_files(tmp_path):
    names = np.array([b"ant", b"bee", b"cow"])
    arrays = {"train_set_x": RGB, "train_set_y": LABELS, "list_classes": names}
    save_hdf5(tmp_path / "train_pets.h5", arrays)
    assert fl.open(tmp_path / "train_pets.h5").classes == ["ant", "bee", "cow"]
    (drawings := tmp_path / "drawings").mkdir()
    for name in ("cat", "alarm clock"):
        np.save(drawings / name, np.zeros((20, 784), np.uint8))
    data = fl.open(drawings)
    assert data.classes == ["alarm clock", "cat"] and contents(data)[1] == [0] * 20 + [1] * 20


def test_a_file_for_each_image_is_no_dataset_of_its_rows(tmp_path):
    for shape in [(32, 32, 3), (3, 32, 32), (256, 256)]:
        for number in range(2):
            np.save(tmp_path / f"{number}.npy", np.zeros(shape, np.uint8))
        with pytest.raises(FormatError, match="from_sequence"):
            fl.open(tmp_path)


@pytest.mark.parametrize("form", ["uint8", "string", "padded"])
def test_rows_of_image_files(tmp_path, form):
    files = [picture(n, "PNG" if n % 2 else "JPEG") for n in range(5)]
    with h5py.File(path := tmp_path / "a.h5", "w") as file:
        file["labels"], padded = LABELS, np.array(files)
        if form == "uint8":
            images = file.create_dataset("images", (5,), h5py.vlen_dtype(np.uint8))
            for row, content in enumerate(files):
                images[row] = np.frombuffer(content, np.uint8)
        else:
            file["images"] = padded if form == "string" else padded.view(np.uint8).reshape(5, -1)
    batches = [
        fl.Loader(d, fl.Decode(), batch_size=5).peek()
        for d in (fl.open(path), fl.from_arrays(files))
    ]
    assert np.array_equal(batches[0]["image"], batches[1]["image"])


def csv_of(header, rows, separator=","):
    return "".join(
        separator.join(map(str, row)) + "\r\n" for row in [header, *rows] if row
    ).encode()


@pytest.mark.parametrize(
    "header",
    [
        ["label", *(f"pixel{n}" for n in range(144))],
        ["label", *(f"{y}x{x}" for y in range(12) for x in range(12))],
        ["label", *range(144)],
        [],
    ],
    ids=range(4),
)
@pytest.mark.parametrize("separator", ",;")
def test_a_column_for_each_pixel(tmp_path, header, separator):
    rows = [[label, *image.flat] for label, image in zip(LABELS, GREY, strict=True)]
    write(tmp_path / "train.csv", csv_of(header, rows, separator))
    write(tmp_path / "test.csv", csv_of(header[1:], [row[1:] for row in rows], separator))
    write(tmp_path / "sample_submission.csv", b"ImageId,Label\n1,0\n")
    check(fl.open(tmp_path, "train"), GREY)
    images, labels = contents(fl.open(tmp_path, "test"))
    assert np.array_equal(images, GREY) and labels == [None] * 5


def test_a_stray_cell_does_not_turn_numbers_into_classes(tmp_path):
    def opened(stray):
        rows = [[label, *GREY[0].flat] for label in (7, 3, stray, 7)]
        header = ["label", *(f"pixel{n}" for n in range(144))]
        return fl.open(write(tmp_path / "a.csv", csv_of(header, rows)))

    assert contents(opened("n/a"))[1] == [7, 3, -1, 7]
    with pytest.raises(FormatError, match="row 2 has '#REF!'"):
        opened("#REF!")


def test_fer2013(tmp_path):
    usage = ["Training"] * 3 + ["PublicTest", "PrivateTest"]
    rows = [[LABELS[n], " ".join(map(str, GREY[n].flat)), usage[n]] for n in range(5)]
    path = write(tmp_path / "fer2013.csv", csv_of(["emotion", "pixels", "Usage"], rows))
    check(fl.open(path, "train"), GREY[:3], LABELS[:3])
    check(fl.open(tmp_path, "PrivateTest"), GREY[4:], LABELS[4:])
    with pytest.raises(SplitError, match="'PrivateTest', 'PublicTest', 'Training'"):
        fl.open(path)
    rows[1][1] += " 7"
    with pytest.raises(FormatError, match="line 3 has 145 pixels"):
        fl.open(write(path, csv_of(["emotion", "pixels", "Usage"], rows)), "train")


class Trap:
    def __reduce__(self):
        return pytest.fail, ("the pickle ran",)


def test_pickles_are_never_read(tmp_path):
    np.savez(path := tmp_path / "a.npz", x=RGB, y=LABELS, notes=np.array([Trap()]))
    with pytest.raises(FormatError, match="'notes' holds pickled"):
        fl.open(path)
    check(fl.open(path, image="x", label="y"))
    for options in ({"image": "x", "label": "notes"}, {"image": "notes", "label": "y"}):
        with pytest.raises(FormatError, match="pickled"):
            fl.open(path, **options)


def test_an_array_that_inflates_past_the_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(named, "MAX_UNPACKED_BYTES", 1 << 20)
    zeros = np.zeros((4000, 32, 32), np.uint8)
    np.savez_compressed(tmp_path / "a.npz", x=zeros)
    scipy.io.savemat(tmp_path / "a.mat", {"x": zeros}, do_compression=True)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("x", (1 << 40, 32, 32), "u1", chunks=(64, 32, 32), compression="gzip")
    for name in ("a.npz", "a.mat", "a.h5"):
        with pytest.raises(FormatError, match=r"would inflate to .* The limit is 1,048,576"):
            fl.open(tmp_path / name)


def test_a_member_that_is_longer_than_it_says(tmp_path):
    np.save(content := io.BytesIO(), RGB)
    with zipfile.ZipFile(tmp_path / "a.npz", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("x.npy", content.getvalue() + bytes(1 << 23))
    with pytest.raises(FormatError, match="inflates to more than"):
        fl.open(tmp_path / "a.npz")


@pytest.mark.parametrize("way", ["link", "storage", "virtual"])
def test_hdf5_that_leads_outside_its_file(tmp_path, way):
    save_hdf5(other := write(tmp_path / "elsewhere" / "b.h5", b""), {"x": RGB})
    with h5py.File(path := tmp_path / "a.h5", "w") as file:
        if way == "link":
            file["group/x"] = h5py.ExternalLink(str(other), "x")
        elif way == "storage":
            file.create_dataset("x", RGB.shape, "u1", external=[(str(other), 0, RGB.size)])
        else:
            layout = h5py.VirtualLayout(RGB.shape, "u1")
            layout[:] = h5py.VirtualSource(str(other), "x", RGB.shape)
            file.create_virtual_dataset("x", layout)
    with pytest.raises(FormatError, match="leads outside the file"):
        fl.open(path)


def test_a_file_that_is_cut_short(saved):
    path = saved(x=RGB, y=LABELS)
    whole = path.read_bytes()
    for size in (0, 20, len(whole) // 2, len(whole) - 9):
        with pytest.raises(FormatError, match=re.escape(path.name)):
            fl.open(write(path, whole[:size]))


@pytest.mark.parametrize("name", ["stored.npz", "deflated.npz", "plain.mat", "packed.mat"])
def test_damage_gives_only_our_errors(tmp_path, name):
    WRITERS[name](path := tmp_path / name, {"x": GREY[:, :5, :5], "y": LABELS})
    whole, generator = path.read_bytes(), np.random.default_rng(0)
    for number in range(40):
        damaged = bytearray(whole)
        damaged[generator.integers(len(whole))] = generator.integers(256)
        try:
            list(fl.open(write(tmp_path / str(number) / name, damaged)))
        except fl.FeedlineError:
            continue


@pytest.mark.parametrize("fate", ["hangs", "crashes"])
def test_damage_that_the_hdf5_library_does_not_survive(tmp_path, monkeypatch, fate):
    monkeypatch.setattr(hdf5, "_TRIAL_SECONDS", 0.2)
    for number in range(3):
        save_hdf5(tmp_path / f"{number}.h5", {"x": RGB, "y": [b"a"] * 5})
    content = bytearray((tmp_path / "1.h5").read_bytes())
    if fate == "hangs":  # The first object in the heap of strings becomes free space of no size.
        start = content.index(b"GCOL") + 16
        content[start : start + 16] = bytes(16)
    else:  # The strings' type becomes a variable-length one that is neither string nor sequence.
        content[content.index(b"\x19\x01\x00\x00\x10") + 1] = 0x0F
    write(tmp_path / "1.h5", content)
    with pytest.raises(FormatError, match=rf"1\.h5 is damaged.*library {fate}"):
        fl.open(tmp_path)


def test_a_damaged_chunk_is_one_bad_sample(tmp_path):
    with h5py.File(path := tmp_path / "a.h5", "w") as file:
        images = file.create_dataset("x", data=RGB, chunks=(1, 12, 12, 3), compression="gzip")
        offset = images.id.get_chunk_info(3).byte_offset
    with open(path, "r+b") as file:
        file.seek(offset)
        file.write(bytes(9))
    data = fl.open(path)
    assert np.array_equal(data[4]["image"], RGB[4])
    with pytest.raises(SampleError, match=r"array 'x', row 3\): its chunk"):
        data[3]


def test_a_file_that_changes_is_noticed(tmp_path):
    np.save(path := tmp_path / "x.npy", RGB)
    data = fl.open(path)
    np.save(path, RGB[::-1])
    with pytest.raises(StorageError, match="has changed"):
        data[0]


@pytest.mark.parametrize("way", ["npy", "map", "view", "hdf5", "chunks"])
def test_large_arrays_stay_in_their_files(tmp_path, way):
    images = np.lib.format.open_memmap(tmp_path / "x.npy", "w+", np.float64, (3000, 32, 32))
    images[2997] = expected = np.linspace(0, 1, 1024).reshape(32, 32)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset(
            "x", images.shape, "f8", chunks=(8, 32, 32) if way == "chunks" else None
        )
        file["x"][2997] = expected
    tracemalloc.start()
    with h5py.File(tmp_path / "a.h5") as file:
        given = {"map": images, "view": images[1::2]}.get(way, file["x"])
        data = (
            fl.open(tmp_path / "x.npy")
            if way == "npy"
            else fl.from_arrays(given, depth=given, kinds={"depth": "map"})
        )
    pickled = pickle.dumps(data)
    sample = pickle.loads(pickled)[1498 if way == "view" else 2997]
    data.fingerprint()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < images.nbytes / 5 and len(pickled) < 10_000
    assert np.array_equal(sample["image"][..., 0], expected.astype(np.float32))
    assert way == "npy" or np.array_equal(sample["depth"], expected)


def test_an_hdf5_file_as_users_hold_it(tmp_path):
    save_hdf5(tmp_path / "a.h5", {"x": RGB, "y": [b"c", b"a", b"b", b"b", b"c"]})
    with h5py.File(tmp_path / "a.h5", locking=False) as file:
        for labels in (file["y"], file["y"].asstr()):
            check(fl.from_arrays(file["x"], labels))


def test_a_mapped_array_has_the_fingerprint_of_one_in_memory(tmp_path):
    np.save(tmp_path / "x.npy", RGB)
    np.save(tmp_path / "y.npy", LABELS)
    mapped = fl.from_arrays(*(np.load(tmp_path / name, "r") for name in ("x.npy", "y.npy")))
    check(mapped)
    assert mapped.fingerprint() == fl.from_arrays(RGB, LABELS).fingerprint()


def test_a_tar_of_arrays_is_no_shard(tmp_path):
    np.save(tmp_path / "x_train.npy", RGB)
    np.save(tmp_path / "y_train.npy", LABELS)
    members = {file.name: file.read_bytes() for file in tmp_path.glob("*.npy")}
    check(fl.open(write(tmp_path / "packed" / "a.tar", tarred(members))))
