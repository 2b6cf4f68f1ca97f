"""The official ResNet's inputs.

python resnet.py cifar10 cifar-10-batches-bin
python resnet.py imagenet RECORDS
"""

import sys

import feedline as fl


def loader(path, dataset, train=True, batch_size=128, epochs=1, dtype="float32"):
    if dataset == "cifar10":
        data = fl.open(path, "train" if train else "test")
        pipeline = fl.recipes.cifar10(train, dtype=dtype, one_hot=True)
    else:
        # The records count classes from 1.
        data = fl.open(path, "train" if train else "validation").with_label_offset(-1)
        pipeline = fl.recipes.resnet(train, dtype=dtype)
    return fl.Loader(
        data, pipeline, batch_size=batch_size, shuffle=train, epochs=epochs, shard="auto"
    )


if __name__ == "__main__":
    batch = next(iter(loader(sys.argv[2], sys.argv[1], batch_size=8)))
    print(batch["image"].dtype, batch["image"].shape, batch["label"].shape)
