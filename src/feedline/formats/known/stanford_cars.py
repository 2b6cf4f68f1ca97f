"""Stanford Cars: MATLAB files for each split. The first release has no labels for the test set."""

from feedline.formats.known import base

_LABELLED_TEST = "cars_test_annos_withlabels.*mat"


def _rows(files: base.Files) -> base.Rows:
    classes = files.matlab("cars_meta.mat")["class_names"]
    test = _LABELLED_TEST if files.has(_LABELLED_TEST) else "cars_test_annos.mat"
    columns: dict[str, list[str]] = {"file": [], "label": [], "split": []}
    for split, name in (("train", "cars_train_annos.mat"), ("test", test)):
        for row in files.matlab(name)["annotations"] if files.has(name) else ():
            columns["file"].append(f"cars_{split}/{row['fname']}")
            columns["label"].append(classes[int(row["class"][0]) - 1] if "class" in row else "")
            columns["split"].append(split)
    return base.Rows(columns, classes)


_LAYOUT = base.KnownLayout("Stanford Cars", "cars_meta.mat", _rows)
OPTIONS, propose, open_source = base.OPTIONS, _LAYOUT.propose, _LAYOUT.open_source
