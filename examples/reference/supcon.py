"""SupCon's input, with label noise, a sample limit, a shard for each host and a cache.

python supcon.py imagenet ~/tensorflow_datasets
python supcon.py cifar10 ~/tensorflow_datasets
"""

import sys

import feedline as fl

TFDS_NAMES = {"imagenet": "imagenet2012:5.*.*", "cifar10": "cifar10:3.*.*"}
OPTIONS = {
    "imagenet": {"augmentation_type": "autoaugment", "augmentation_magnitude": 1.0},
    "cifar10": {
        "size": 32,
        "crop_area_range": (0.2, 1.0),
        "blur_probability": 0,
        "use_pytorch_color_jitter": True,
        "eval_crop_method": "identity",
        "crop_padding": 0,
        "image_mean_std": "cifar10",
        "dtype": "bfloat16",
    },
}


def loader(
    path, dataset, train=True, batch_size=2048, max_samples=None, label_noise=0.0, shard="auto"
):
    held_out = "test" if dataset == "cifar10" else "validation"
    data = fl.open(path, "train" if train else held_out, name=TFDS_NAMES[dataset])
    if train:
        # The noise is drawn once, so a sample keeps its wrong label in every epoch.
        data = data[:max_samples].with_label_noise(label_noise, seed=0)
    return fl.Loader(
        data,
        fl.recipes.supcon(train, **OPTIONS[dataset]),
        batch_size=batch_size,
        shuffle=train,
        epochs=None if train else 1,
        last="drop",
        shard=shard if train else False,  # "auto", or (host, hosts)
        cache="auto",  # Whatever saves the most time. It changes no bit.
    )


if __name__ == "__main__":
    batches = loader(sys.argv[2], sys.argv[1], batch_size=8, max_samples=10_000, label_noise=0.1)
    batch = next(iter(batches))
    print(batch["image"].dtype, batch["image"].shape, batch["label"])
