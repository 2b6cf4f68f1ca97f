"""An archive answers as the folder that unpacking it would leave, and a bad one is refused."""

import io
import os
import pickle
import shutil
import stat
import struct
import tarfile
import zipfile
import zlib

import numpy as np
import pytest
from archive_files import PACKERS, PETS, below, tarred, zipped
from record_files import labelled, outcomes, picture, write, write_parquet, write_tfrecord

import feedline as fl
from feedline import _native
from feedline.errors import FormatError, StorageError
from feedline.io import fs
from feedline.io.archives.folders import as_folder, with_archives
from feedline.io.arena import Arena
from feedline.io.cache import copies
from feedline.io.file_reader import FileTable
from feedline.util.texts import Texts

SOME_PACKERS = ["stored.zip", "deflated.zip", "pax.tar", "a.tar.gz"]


def walk(folder):
    with fs.scan(folder) as entries:
        for entry in list(entries):
            yield from walk(entry.path) if entry.is_dir() else [entry.path]


def contents(folder):
    """Each file by its name, which must be the same whether it is read alone or in a table."""
    found = {path[len(folder) + 1 :]: fs.read_bytes(path) for path in walk(folder)}
    table = pickle.loads(pickle.dumps(FileTable.under(folder, Texts.pack(found))))
    read = table.read_whole(np.arange(len(found)), Arena())
    assert read.as_bytes() == list(found.values()) and not read.errors
    return found


def inside(path, content):
    return as_folder(str(write(path, content)))


def described(data):
    return list(data), data.classes, data.fingerprint()


def unpacked(folder, members):
    for name, content in members.items():
        write(folder / name, content)
    return folder


@pytest.mark.usefixtures("simd_level")
def test_the_checksum_is_that_of_zlib():
    data = np.random.default_rng(0).integers(0, 256, 5000, np.uint8)
    lengths = np.array([*range(300), 4095, 4096])
    expected = [zlib.crc32(data[n % 7 :][:n]) for n in lengths]
    assert _native.core.zip_checksums(data, lengths % 7, lengths) == expected


@pytest.mark.parametrize("name", PACKERS)
def test_members_are_read_as_they_were_written(tmp_path, name):
    noise = np.random.default_rng(0).bytes(70_000)
    members = {"empty": b"", f"é/{'long' * 40}/猫.bin": noise, "a/b/zeros": bytes(200_000)} | PETS
    folder = inside(tmp_path / name, PACKERS[name](members))
    assert contents(folder) == members
    assert fs.read_start(fs.join(folder, "a/b/zeros"), 5) == bytes(5)
    assert sorted(fs.glob(folder, "**/[01].jpg")) == ["cat/0.jpg", "dog/1.jpg"]
    assert fs.parent(folder) == str(tmp_path) and not fs.exists(fs.join(folder, "cat/9.jpg"))


@pytest.mark.parametrize("outer", SOME_PACKERS)
@pytest.mark.parametrize("inner", SOME_PACKERS)
def test_archives_in_archives(tmp_path, outer, inner):
    suffix, pack = inner[inner.index(".") :], PACKERS[inner]
    members = {f"cat{suffix}": pack({"0.jpg": b"zero"}), f"dog{suffix}": pack({"dog/1.jpg": b"1"})}
    folder = with_archives(inside(tmp_path / outer, PACKERS[outer](members | {"a.txt": b"a"})))
    assert contents(folder) == {"cat/0.jpg": b"zero", "dog/1.jpg": b"1", "a.txt": b"a"}
    assert fs.real(fs.join(folder, "dog/1.jpg")) == f"{tmp_path}/{outer}/dog{suffix}/dog/1.jpg"


def test_a_folder_of_archives_and_files(tmp_path):
    files = {"train.zip": zipped(below("all/train", PETS)), "val.tgz": tarred(PETS, "w:gz")}
    loose = {"labels.csv": b"a,b", "test/1.jpg": b"unpacked", "test.zip": b"never opened"}
    found = contents(with_archives(str(unpacked(tmp_path / "data", files | loose))))
    assert found == below("train", PETS) | below("val", PETS) | loose


@pytest.mark.parametrize("name", SOME_PACKERS)
def test_formats_open_within_an_archive(tmp_path, name):
    root = unpacked(tmp_path / "data", below("pets", PETS))
    write(root / "table.csv", b"file,label\npets/dog/1.jpg,x\npets/cat/0.jpg,y\n")
    write(root / "shards/a.tar", tarred({"a.cls": b"3", "a.jpg": picture(1)}))
    write_tfrecord(root / "a.tfrecord", labelled(3))
    write_tfrecord(root / "b.tfrecord", labelled(3), zlib.compress)
    write_parquet(root / "a.parquet", {"image": list(PETS.values())}, compression="none")
    write(root / "mnist/train-images-idx3-ubyte", struct.pack(">4I", 0x803, 2, 2, 2) + b"abcdefgh")
    write(root / "mnist/train-labels-idx1-ubyte", struct.pack(">IIBB", 0x801, 2, 1, 7))
    fl.prepare(fl.open(root / "pets"), to=root / "store")
    archive = write(tmp_path / name, PACKERS[name](contents(str(root))))
    for part in "pets", "table.csv", "shards", "*.tfrecord", "a.parquet", "mnist", "store":
        ours = pickle.loads(pickle.dumps(fl.open(archive / part)))
        np.testing.assert_equal(described(ours), described(fl.open(root / part)))


TABLE = b"file,label\ncat/0.jpg,x\nowl/2.jpg,y\n"


@pytest.mark.parametrize("folder", [b"images/", b"images.zip/"])
def test_a_table_beside_an_archive(tmp_path, folder):
    table = TABLE.replace(b"cat", folder + b"cat").replace(b"owl", folder + b"owl")
    archive = zipped(PETS | {"classes.txt": b"y\nx\n"})
    root = unpacked(tmp_path / "data", {"images.zip": archive, "labels.csv": table})
    data = fl.open(root / "labels.csv", classes=root / "images.zip/classes.txt")
    assert list(data) == [{"image": picture(0), "label": 1}, {"image": picture(2), "label": 0}]


def test_folders_named_by_their_archives(tmp_path):
    images, masks = ({f"1.{kind}": picture(1, kind)} for kind in ("JPEG", "PNG"))
    root = unpacked(tmp_path / "data", {"a.zip": zipped(images), "b.zip": zipped(masks)})
    data = fl.open(root, image="a.zip", mask="b.zip")
    assert (data[0]["image"], data.column("mask")) == (images["1.JPEG"], [masks["1.PNG"]])


def test_a_folder_in_several_parts(tmp_path):
    members = list(below("pets", PETS).items())
    parts = {f"download-00{n}.zip": zipped(dict(members[n::2])) for n in range(2)}
    root, whole = unpacked(tmp_path / "data", parts), unpacked(tmp_path / "whole", PETS)
    assert (
        described(fl.open(root)) == described(fl.open(root / "*.zip")) == described(fl.open(whole))
    )
    write(root / "download-001.zip", zipped({"pets/ant/1.jpg": picture(8)}))
    assert fl.open(root).column("name") == ["ant/1.jpg", "cat/0.jpg", "cat/4.jpg", "owl/2.jpg"]


@pytest.mark.parametrize("name", ["a.tar.xz", "a.tar.bz2"])
def test_a_shard_may_be_compressed_as_an_archive_is(tmp_path, name):
    shard = write(tmp_path / name, PACKERS[name]({"a.cls": b"3", "a.jpg": picture(1)}))
    assert list(fl.open(shard)) == [{"image": picture(1), "label": 3}]


def test_images_from_several_archives(tmp_path):
    first, second = (write(tmp_path / n, PACKERS[n](PETS)) for n in ("stored.zip", "a.tar.gz"))
    loose = write(tmp_path / "9.jpg", picture(9))
    data = fl.open([loose, first / "cat/0.jpg", second / "dog/1.jpg"])
    assert [sample["image"] for sample in data] == [picture(9), picture(0), picture(1)]


@pytest.mark.parametrize("name", ["stored.zip", "deflated.zip"])
@pytest.mark.parametrize("budget", [1, 1500, 4000])
def test_a_small_arena_takes_the_first_members(tmp_path, name, budget):
    table = FileTable.under(inside(tmp_path / name, PACKERS[name](PETS)), Texts.pack(PETS))
    read = table.read_whole(np.arange(50) % 5, Arena(budget))
    assert 1 <= read.count < 7 and read.as_bytes() == [*PETS.values(), picture(0)][: read.count]


def test_a_large_compressed_member_is_opened_from_a_copy(tmp_path, monkeypatch, cache_folder):
    monkeypatch.setattr("feedline.io.archives.archive._MOST_IN_MEMORY", 10)
    folder = inside(tmp_path / "a.zip", PACKERS["deflated.zip"](PETS))
    assert fs.read_start(fs.join(folder, "cat/0.jpg"), 9) == picture(0)[:9]
    assert not (cache_folder / "unpacked").exists()
    assert contents(folder) == PETS and (cache_folder / "unpacked").exists()


def test_zip64_and_streamed_zips_after_a_program(tmp_path, monkeypatch):
    class Pipe(io.BytesIO):
        seek = None  # So that sizes follow the data.

        def tell(self):
            raise OSError

    with monkeypatch.context() as patch:
        patch.setattr(zipfile, "ZIP64_LIMIT", 10)
        with zipfile.ZipFile(file := Pipe(), "w") as archive:
            for name, content in PETS.items():
                archive.writestr(name, content)
    assert b"PK\6\6" in file.getvalue() and b"PK\7\x08" in file.getvalue()
    assert contents(inside(tmp_path / "a.zip", file.getvalue())) == PETS
    assert contents(inside(tmp_path / "b.zip", b"#!/bin/sh\n" + zipped(PETS))) == PETS


@pytest.mark.parametrize("format", [tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
def test_a_tar_member_of_more_than_8_gib(tmp_path, format):
    (info := tarfile.TarInfo("huge")).size = 9 << 30
    with (tmp_path / "a.tar").open("wb") as file:
        file.write(info.tobuf(format))
        file.seek(info.size, os.SEEK_CUR)  # A hole, which takes no room.
        file.write(tarred({"last": b"end"}))
    folder = as_folder(str(tmp_path / "a.tar"))
    assert fs.size(fs.join(folder, "huge")) == info.size
    assert fs.read_bytes(fs.join(folder, "last")) == b"end"


def test_a_mac_s_zip_of_more_than_4_gib_without_zip64(tmp_path):
    content = zipped({"a": b"1", "b": b"2", "c": b"3"})
    b, c, directory = 32, 64, content.index(b"PK\1\2")
    rest = bytearray(content[directory:])
    struct.pack_into("<I", rest, 47 + 42, 3 << 30)
    with (tmp_path / "a.zip").open("wb") as file:
        for at, part in (
            (0, content[:b]),
            (3 << 30, content[b:c]),
            (4 << 30 | c, content[c:directory]),
        ):
            file.seek(at)
            file.write(part)
        file.write(rest)
    assert contents(as_folder(str(tmp_path / "a.zip"))) == {"a": b"1", "b": b"2", "c": b"3"}


def test_names_as_other_systems_write_them(tmp_path):
    def names(stored, extra=b""):
        (info := zipfile.ZipInfo("x" * len(stored))).extra = extra
        content = zipped({info: b"1"}).replace(info.filename.encode(), stored)
        return list(contents(inside(tmp_path / f"{stored.hex()}.zip", content)))

    assert names(b"pets\\cat\\1.jpg") == ["pets/cat/1.jpg"]
    assert names("café/1.jpg".encode()) == names("café/1.jpg".encode("cp437")) == ["café/1.jpg"]
    stored = "表/1.jpg".encode("shift_jis")  # Its second byte is a backslash.
    spelled = b"\1" + struct.pack("<I", zlib.crc32(stored)) + "表/1.jpg".encode()
    assert names(stored, struct.pack("<HH", 0x7075, len(spelled)) + spelled) == ["表/1.jpg"]
    members = {"./a//1": b"1", "a/../b/\udce9": b"2", "a/._1": b"", "__MACOSX/a/1": b"", "./": b""}
    assert contents(inside(tmp_path / "a.tar", tarred(members))) == {"a/1": b"1", "b/\udce9": b"2"}


def test_the_last_member_of_a_name_counts(tmp_path):
    content = zipped({zipfile.ZipInfo("a/1"): b"old", zipfile.ZipInfo("a/./1"): b"new"})
    with pytest.warns(fl.DataWarning, match="comes again later, such as 'a/1'"):
        assert contents(inside(tmp_path / "a.zip", content)) == {"a/1": b"new"}


def test_links_within_the_archive_are_followed(tmp_path):
    members = {
        "all/1": b"one",
        "hard": (tarfile.LNKTYPE, "all/1"),
        "cat/soft": (tarfile.SYMTYPE, "../hard"),
        "folder": (tarfile.SYMTYPE, "all"),
        "all/loop": (tarfile.SYMTYPE, ".."),
    }
    expected = dict.fromkeys(["all/1", "hard", "cat/soft", "folder/1"], b"one")
    assert contents(inside(tmp_path / "a.tar", tarred(members))) == expected
    content = zipped({"all/1": b"one", zip_link("cat/1"): b"../all/1"})
    assert contents(inside(tmp_path / "a.zip", content)) == {"all/1": b"one", "cat/1": b"one"}


def zip_link(name):
    (info := zipfile.ZipInfo(name)).external_attr = (stat.S_IFLNK | 0o777) << 16
    return info


def test_a_second_open_lists_nothing(tmp_path, monkeypatch):
    archive = write(tmp_path / "a.zip", zipped(below("pets", PETS)))
    expected = described(fl.open(archive / "pets"))
    with monkeypatch.context() as patch:
        patch.setattr(zipfile, "ZipFile", None)
        data = fl.open(archive / "pets")
        assert described(data) == expected
    write(archive, zipped({"pets/a/1.jpg": picture(7), "pets/b/1.jpg": bytes(9000)}))
    with pytest.raises(StorageError, match="has changed since"):
        data[0]
    assert fl.open(archive / "pets")[0]["image"] == picture(7)


def test_copies_are_made_again_after_the_cache_is_cleared(tmp_path, cache_folder):
    archive = write(tmp_path / "a.tgz", tarred(below("pets", PETS), "w:gz"))
    data = fl.open(archive / "pets")
    expected = list(data)
    shutil.rmtree(cache_folder)
    assert list(pickle.loads(pickle.dumps(data))) == expected


def patched(content, member, offset, value, code="<I"):
    """Changes a field of a member's entry in a zip's list of members."""
    content = bytearray(content)
    struct.pack_into(code, content, content.rindex(member.encode()) - 46 + offset, value)
    return bytes(content)


def flipped(content, at):
    return content[:at] + bytes([content[at] ^ 0x55]) + content[at + 1 :]


ZIP, TAR = zipped(PETS), tarred(PETS)
REFUSED = {
    "cut.zip": (ZIP[:-30], "cut short"),
    "page.zip": (b"<html>Log in</html>", "no zip archive"),
    "empty.tar": (b"", "cut short"),
    "cut.tar": (TAR[:2000], "ends inside"),
    "cut between members.tar": (TAR[: TAR.index(b"owl/")], "cut short"),
    "header.tar": (flipped(TAR, TAR.index(b"owl/")), "checksum"),
    "cut.tar.gz": (tarred(PETS, "w:gz")[:-200], "damaged"),
    "crc.tar.gz": (flipped(tarred(PETS, "w:gz"), -6), "damaged"),
    "cut.tar.xz": (tarred(PETS, "w:xz")[:-20], "damaged"),
    "encrypted.zip": (patched(ZIP, "owl/2.jpg", 8, 1, "<H"), "'owl/2.jpg' is encrypted"),
    "deflate64.zip": (patched(ZIP, "owl/2.jpg", 10, 9, "<H"), "Deflate64"),
    "shared.zip": (patched(ZIP, "owl/2.jpg", 42, 0), "share their data"),
    "overlap.zip": (patched(ZIP, "cat/0.jpg", 20, 2000), "is not where"),
    "up.zip": (zipped({"a/../../1.jpg": b""}), "leads out"),
    "windows.zip": (zipped({"a/1.jpg": b"", "..\\1.jpg": b""}), "leads out"),
    "drive.zip": (zipped({"C:\\1.jpg": b""}), "leads out"),
    "absolute.tar": (tarred({"/tmp/1.jpg": b""}), "leads out"),
    "link.tar": (tarred({"a/1.jpg": (tarfile.SYMTYPE, "../../1.jpg")}), "link .* leads out"),
    "hard.tar": (tarred({"a/1.jpg": (tarfile.LNKTYPE, "/1.jpg")}), "link .* leads out"),
    "link.zip": (zipped({zip_link("a/1.jpg"): b"/1.jpg"}), "link .* leads out"),
    "deep.zip": (zipped({"a/" * 99 + "1.jpg": b""}), "more than 64 folders"),
    "both.zip": (zipped({"a": b"1", "a/b": b"2"}), "both a file and a folder"),
    "links.tar": (
        tarred({f"a/{n}": b"" for n in range(50)} | {f"{n}": (b"2", "a") for n in range(50)}),
        "repeat it",
    ),
}


@pytest.mark.parametrize("name", REFUSED)
def test_a_bad_archive_is_refused(tmp_path, name):
    content, cause = REFUSED[name]
    with pytest.raises(FormatError, match=cause) as refusal:
        fl.open(write(tmp_path / name, content) / "cat")
    assert name in str(refusal.value)


DEFLATED = PACKERS["deflated.zip"](PETS)
BAD_MEMBERS = {
    "stored": (flipped(ZIP, ZIP.index(b"owl/") + 300), "checksum"),
    "deflated": (flipped(DEFLATED, DEFLATED.index(b"owl/") + 300), "damaged"),
    "header": (flipped(ZIP, ZIP.index(b"owl/") - 30), "header"),
    "long header": (flipped(ZIP, ZIP.index(b"owl/") - 1), "header"),
    "claims less": (patched(DEFLATED, "owl/2.jpg", 24, 100), "damaged"),
    "claims more": (patched(DEFLATED, "owl/2.jpg", 24, 9000), "damaged|ends early"),
    "claims 900 MB": (patched(DEFLATED, "owl/2.jpg", 24, 900 << 20), "the limit is 500 times"),
}


@pytest.mark.parametrize("name", BAD_MEMBERS)
def test_a_bad_member_is_one_bad_sample(tmp_path, name):
    content, cause = BAD_MEMBERS[name]
    folder = inside(tmp_path / "a.zip", content)
    *good, bad = outcomes(fl.open(f"{folder}/"))
    assert good == [0, 0, 1, 1] and "a.zip/owl/2.jpg" in bad
    assert any(words in bad for words in cause.split("|"))
    with pytest.raises(FormatError, match=f"owl/2.jpg.*({cause})"):
        fs.read_bytes(fs.join(folder, "owl/2.jpg"))


@pytest.mark.parametrize("mode", ["w:gz", "w:bz2"])
def test_a_tar_that_unpacks_too_far_is_refused(tmp_path, monkeypatch, cache_folder, mode):
    monkeypatch.setattr(copies, "LEAST_REFUSED_BYTES", 1 << 20)
    with pytest.raises(FormatError, match="more than 500 times"):
        contents(inside(tmp_path / "a.tgz", tarred({"a": bytes(6 << 20)}, mode)))
    assert sum(file.stat().st_size for file in cache_folder.rglob("*")) < 1 << 20


def test_archives_nested_too_deep_are_refused(tmp_path):
    content = ZIP
    for _ in range(3):
        content = zipped({"a.zip": content})
    with pytest.raises(FormatError, match="within 3 archives"):
        contents(with_archives(inside(tmp_path / "a.zip", content)))


@pytest.mark.parametrize("name", ["stored.zip", "deflated.zip", "lzma.zip", "bzip2.zip"])
def test_damage_anywhere_in_a_zip_never_gives_other_bytes(tmp_path, name):
    members, rng = {"a/1": b"one" * 9, "a/2": b"two" * 9}, np.random.default_rng(0)
    sound = PACKERS[name](members)
    for at in rng.choice(len(sound), 25, replace=False).tolist():
        try:
            found = contents(inside(tmp_path / f"{at}.zip", flipped(sound, at)))
        except FormatError:
            continue
        assert set(found.values()) <= set(members.values())
