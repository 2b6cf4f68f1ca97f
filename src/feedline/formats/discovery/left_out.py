"""Images that a listing passes over because of their suffix, which must not go unnoticed."""

import os
from collections import Counter
from collections.abc import Callable, Iterable

from feedline.util.wording import counted, some

_UNREAD_SUFFIXES = {"jxl", "jxr", "jpx", "jpf", "j2c", "mpo", "dcm", "dicom", "nii", "nrrd", "svs"}
_UNREAD_SUFFIXES |= {"ndpi", "fits", "exr", "hdr", "pfm", "psd", "svg", "ico", "pcx", "qoi", "dds"}
_UNREAD_SUFFIXES |= {"dng", "cr2", "cr3", "nef", "arw", "orf", "raf", "rw2"}
_SNIFFED_SUFFIXES = 8


class LeftOut:
    """Counts files by suffix."""

    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()
        self._examples: dict[str, str] = {}

    def add(self, paths: Iterable[str]) -> None:
        for path in paths:
            if suffix := os.path.splitext(path)[1].lower():
                self._counts[suffix] += 1
                self._examples[suffix] = min(path, self._examples.get(suffix, path))

    def images(self, is_image: Callable[[str], bool]) -> str:
        """Words about those that are images, by their suffix or by one file's content."""
        suffixes = [
            suffix
            for rank, (suffix, _) in enumerate(self._counts.most_common())
            if suffix[1:] in _UNREAD_SUFFIXES
            or (rank < _SNIFFED_SUFFIXES and is_image(self._examples[suffix]))
        ]
        if not suffixes:
            return ""
        count = counted(sum(self._counts[suffix] for suffix in suffixes), "image")
        return (
            f"{count} with a suffix that feedline does not read: {some(suffixes)}, as in "
            f"{self._examples[suffixes[0]]}. Convert such files to PNG or JPEG, or rename those "
            "that are."
        )
