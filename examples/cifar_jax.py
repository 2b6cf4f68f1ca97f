"""Train a small CNN on CIFAR-10 in plain JAX, with each batch spread over all devices.

python examples/cifar_jax.py DATA
"""

import argparse

import jax
import jax.numpy as jnp
from jax.sharding import Mesh, NamedSharding, PartitionSpec

import feedline as fl

RATE, MOMENTUM = 0.02, 0.9


def make_weights(key):
    shapes = [(3, 3, 3, 16), (3, 3, 16, 32), (3, 3, 32, 64)]
    he = jax.nn.initializers.he_normal()
    filters = [he(key, shape) for key, shape in zip(jax.random.split(key, 3), shapes, strict=True)]
    return [*filters, jnp.zeros((64 * 4 * 4, 10))]


def logits(weights, x):
    for filters in weights[:-1]:
        x = jax.lax.conv_general_dilated(
            x, filters, (2, 2), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC")
        )
        x = jax.nn.relu(x)
    return x.reshape(len(x), -1) @ weights[-1]


def loss(weights, batch):
    scores = jax.nn.log_softmax(logits(weights, batch["image"]))
    return -jnp.take_along_axis(scores, batch["label"][:, None], 1).mean()


@jax.jit
def train_step(weights, velocity, batch, rate):
    velocity = jax.tree.map(lambda v, g: MOMENTUM * v + g, velocity, jax.grad(loss)(weights, batch))
    return jax.tree.map(lambda w, v: w - rate * v, weights, velocity), velocity


@jax.jit
def count_right(weights, batch):
    return ((logits(weights, batch["image"]).argmax(1) == batch["label"]) & batch["valid"]).sum()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", help="a CIFAR-10 folder, in any format")
    parser.add_argument("--epochs", type=int, default=10)
    args = parser.parse_args()

    mesh = Mesh(jax.devices(), "data")
    options = {
        "batch_size": 64,
        "framework": "jax",
        "device": NamedSharding(mesh, PartitionSpec("data")),
    }
    # Dropping and padding keep every batch the same shape, so each function compiles once.
    train = fl.Loader(
        fl.open(args.data, "train"),
        fl.recipes.cifar10(train=True),
        shuffle=True,
        last="drop",
        **options,
    )
    test = fl.Loader(
        fl.open(args.data, "test"), fl.recipes.cifar10(train=False), last="pad", **options
    )

    weights = jax.device_put(make_weights(jax.random.key(0)), NamedSharding(mesh, PartitionSpec()))
    velocity = jax.tree.map(jnp.zeros_like, weights)
    for epoch in range(args.epochs):
        rate = RATE * (1 - epoch / args.epochs)
        for batch in train:
            weights, velocity = train_step(weights, velocity, batch, rate)
            # On several CPU devices, queued steps can deadlock in XLA's all-reduce.
            if jax.default_backend() == "cpu":
                jax.block_until_ready((weights, velocity))
        right = sum(int(count_right(weights, batch)) for batch in test)
        print(f"epoch {epoch + 1}: test accuracy {right / len(test.dataset):.4f}")


if __name__ == "__main__":
    main()
