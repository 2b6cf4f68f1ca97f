"""CUB-200-2011 and NABirds: lists of files, classes and splits that are joined by an id."""

from feedline.formats.known import base


def _rows(files: base.Files) -> base.Rows:
    paths, names = files.pairs("images.txt"), files.pairs("classes.txt")
    labels = files.pairs("image_class_labels.txt")
    columns = {"file": [f"images/{path}" for path in paths.values()]}
    columns["label"] = [names[labels[image]] for image in paths]
    if files.has("train_test_split.txt"):
        is_training = files.pairs("train_test_split.txt")
        columns["split"] = ["train" if is_training[image] == "1" else "test" for image in paths]
    used = set(labels.values())
    return base.Rows(columns, [name for number, name in names.items() if number in used])


_LAYOUT = base.KnownLayout("CUB-200", "image_class_labels.txt", _rows)
OPTIONS, propose, open_source = base.OPTIONS, _LAYOUT.propose, _LAYOUT.open_source
