"""Stanford Dogs: class folders, with the splits and the order of the classes in MATLAB files."""

from feedline.formats.known import base


def _rows(files: base.Files) -> base.Rows:
    columns: dict[str, list[str]] = {"file": [], "label": [], "split": []}
    numbers = {}
    for split in ("train", "test"):
        listed = files.matlab(f"{split}_list.mat")
        for name, label in zip(listed["file_list"], listed["labels"], strict=True):
            numbers[breed := name.partition("/")[0]] = int(label)
            for title, cell in zip(columns, (name, breed, split), strict=True):
                columns[title].append(cell)
    return base.Rows(columns, sorted(numbers, key=numbers.__getitem__))


_LAYOUT = base.KnownLayout("Stanford Dogs", "test_list.mat", _rows)
OPTIONS, propose, open_source = base.OPTIONS, _LAYOUT.propose, _LAYOUT.open_source
