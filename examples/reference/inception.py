"""Inception preprocessing of ImageNet or VOC TFRecords.

python inception.py imagenet RECORDS
python inception.py voc RECORDS
"""

import sys

import feedline as fl


def loader(path, dataset, train=True, batch_size=32, epochs=None, padding="SAME"):
    if dataset == "voc":
        # Boxes, box labels and masks come with the batch.
        data, pipeline = fl.open(path), fl.recipes.inception_voc()
    else:
        # The records count classes from 1.
        data = fl.open(path, "train" if train else "validation").with_label_offset(-1)
        pipeline = fl.recipes.inception(train)
    last = {"SAME": "keep", "VALID": "drop"}[padding]
    return fl.Loader(data, pipeline, batch_size=batch_size, shuffle=train, epochs=epochs, last=last)


if __name__ == "__main__":
    batch = next(iter(loader(sys.argv[2], sys.argv[1], batch_size=8)))
    print(batch["image"].dtype, batch["image"].shape, list(batch))
