"""Train a small CNN on CIFAR-10 with Keras 3, on any of its backends.

KERAS_BACKEND=jax python examples/cifar_keras.py DATA
"""

import argparse

import keras
from keras import layers

import feedline as fl
from feedline.adapters.keras import KerasDataset


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", help="a CIFAR-10 folder, in any format")
    parser.add_argument("--epochs", type=int, default=10)
    args = parser.parse_args()

    train = fl.Loader(
        fl.open(args.data, "train"),
        fl.recipes.cifar10(train=True),
        batch_size=64,
        shuffle=True,
        last="drop",
    )
    test = fl.Loader(fl.open(args.data, "test"), fl.recipes.cifar10(train=False), batch_size=250)

    keras.utils.set_random_seed(0)
    convolutions = [layers.Conv2D(width, 3, 2, "same", activation="relu") for width in (16, 32, 64)]
    model = keras.Sequential(
        [keras.Input((32, 32, 3)), *convolutions, layers.Flatten(), layers.Dense(10)]
    )
    model.compile(
        keras.optimizers.Adam(
            keras.optimizers.schedules.CosineDecay(5e-3, args.epochs * len(train))
        ),
        keras.losses.SparseCategoricalCrossentropy(from_logits=True),
        weighted_metrics=["accuracy"],
    )
    model.fit(KerasDataset(train), epochs=args.epochs, verbose=2)
    scores = model.evaluate(KerasDataset(test), verbose=0, return_dict=True)
    print(f"test accuracy {scores['accuracy']:.4f}")


if __name__ == "__main__":
    main()
