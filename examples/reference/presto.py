"""PRESTO's ImageNet pipeline, written as its list of steps. `recipes.presto()` is the short form.

python presto.py imagenet/train
"""

import sys

import feedline as fl

FILE, RGB = fl.Spec([], "bytes"), fl.Spec([None, None, 3], "uint8")
CENTRED, CROPPED = fl.Spec([None, None, 3], "float32"), fl.Spec([224, 224, 3], "float32")


def step(name, op, takes, gives):
    return {"name": name, "type": "op", "op": op, "input_schema": takes, "output_schema": gives}


def loader(path, batch_size=64, epochs=1):
    pipeline = fl.Pipeline.from_steps(
        [
            {"name": "list files", "type": "source", "op": path, "output_schema": FILE},
            step("read image", None, FILE, FILE),
            step("decode image", fl.Decode(), FILE, RGB),
            step("resize image", fl.Resize(256, convention="tf", dtype="uint8"), RGB, RGB),
            step("center pixel values", fl.Rescale(-1, 1), RGB, CENTRED),
            step("random crop", fl.RandomCrop(224), CENTRED, CROPPED),
        ]
    )
    return fl.Loader(
        pipeline.source, pipeline, batch_size=batch_size, shuffle=True, seed=42, epochs=epochs
    )


if __name__ == "__main__":
    batch = next(iter(loader(sys.argv[1], batch_size=8)))
    print(batch["image"].dtype, batch["image"].shape)
