"""Saccader's ImageNet input, with a background class and padded evaluation.

python saccader.py ~/tensorflow_datasets
"""

import sys

import feedline as fl


def loader(path, split, train=False, batch_size=64, size=224):
    data = fl.open(path, split, name="imagenet2012").with_label_offset(1)  # 0 is the background.
    return fl.Loader(
        data,
        fl.recipes.saccader(train, size),
        batch_size=batch_size,
        shuffle=train,
        epochs=None if train else 1,
        last="drop" if train else "pad",
    )


if __name__ == "__main__":
    batch = next(iter(loader(sys.argv[1], "validation", batch_size=8)))
    weights = batch["valid"].astype("float32")  # For metrics: 0 where a row is padding.
    print(batch["image"].dtype, batch["image"].shape, batch["label"], weights)
