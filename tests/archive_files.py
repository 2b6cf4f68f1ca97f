"""Archives written by the standard library, for the tests of reading them."""

import io
import tarfile
import zipfile
from functools import partial

from record_files import picture

PETS = {f"{pet}/{n}.jpg": picture(n) for n, pet in enumerate(["cat", "dog", "owl", "dog", "cat"])}


def zipped(members, method=zipfile.ZIP_STORED):
    """`members` map names, or ZipInfos, to bytes."""
    with zipfile.ZipFile(file := io.BytesIO(), "w", method) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return file.getvalue()


def tarred(members, mode="w", format=tarfile.PAX_FORMAT):
    """A member may also be a pair of its type and what it links to."""
    with tarfile.open(fileobj=(file := io.BytesIO()), mode=mode, format=format) as tar:
        for name, content in members.items():
            info = tarfile.TarInfo(name)
            if isinstance(content, tuple):
                info.type, info.linkname = content
                tar.addfile(info)
            else:
                info.size = len(content)
                tar.addfile(info, io.BytesIO(content))
    return file.getvalue()


def below(folder, members):
    return {f"{folder}/{name}": content for name, content in members.items()}


#: By file name.
PACKERS = {
    "stored.zip": zipped,
    "deflated.zip": partial(zipped, method=zipfile.ZIP_DEFLATED),
    "bzip2.zip": partial(zipped, method=zipfile.ZIP_BZIP2),
    "lzma.zip": partial(zipped, method=zipfile.ZIP_LZMA),
    "pax.tar": tarred,
    "gnu.tar": partial(tarred, format=tarfile.GNU_FORMAT),
    "a.tar.gz": partial(tarred, mode="w:gz"),
    "a.tar.bz2": partial(tarred, mode="w:bz2"),
    "a.tar.xz": partial(tarred, mode="w:xz"),
}
