"""The Oxford-IIIT Pet dataset: lines such as "Abyssinian_100 1 1 1", whose classes start at 1."""

from collections.abc import Iterator

from feedline.formats.discovery.survey import Proposal, Survey
from feedline.formats.known import base
from feedline.io.file_starts import first_bytes


def _rows(files: base.Files) -> base.Rows:
    columns: dict[str, list[str]] = {"file": [], "label": [], "split": []}
    numbers = {}
    for split in ("trainval", "test"):
        for name, rest in files.pairs(f"{split}.txt").items():
            numbers[breed := name.rpartition("_")[0]] = int(rest.split()[0])
            for title, cell in zip(columns, (f"images/{name}", breed, split), strict=True):
                columns[title].append(cell)
    return base.Rows(columns, sorted(numbers, key=numbers.__getitem__))


_LAYOUT = base.KnownLayout("the Oxford-IIIT Pet dataset", "list.txt", _rows)
OPTIONS, open_source = base.OPTIONS, _LAYOUT.open_source


def propose(survey: Survey) -> Iterator[Proposal]:
    if any(b"CLASS-ID SPECIES" in first_bytes(path, 64) for path in survey.find("list.txt")):
        yield from _LAYOUT.propose(survey)
