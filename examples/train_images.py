"""Trains a small image classifier, and evaluates it on every validation image exactly once.

jaxfeed convert photos -o ../data/photos    # photos/{train,validation}/CLASS/*.jpg
python train_images.py ../configs/images.yaml ../configs/images_evaluate.yaml
"""

import argparse

import jax
import optax
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

import jaxfeed as jf

optimizer = optax.adam(3e-3)


def init(key, classes):
    shapes = [(5, 5, 3, 16), (3, 3, 16, 32), (3, 3, 32, 64), (64, classes)]
    keys = jax.random.split(key, len(shapes))
    return [
        jax.nn.initializers.he_normal()(k, shape) for k, shape in zip(keys, shapes, strict=True)
    ]


def predict(params, images):
    x = images / 127.5 - 1
    for kernel in params[:-1]:
        x = jax.lax.conv_general_dilated(
            x, kernel, (2, 2), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC")
        )
        x = jax.nn.relu(x)
    return x.mean(axis=(1, 2)) @ params[-1]


@jax.jit
def train_step(params, optimizer_state, batch):
    def loss_of(params):
        logits = predict(params, batch["image"])
        return optax.softmax_cross_entropy_with_integer_labels(logits, batch["label"]).mean()

    loss, grads = jax.value_and_grad(loss_of)(params)
    updates, optimizer_state = optimizer.update(grads, optimizer_state)
    return optax.apply_updates(params, updates), optimizer_state, loss


@jax.jit
def score(params, batch):
    right = predict(params, batch["image"]).argmax(axis=-1) == batch["label"]
    return (right & batch["_mask"]).sum(), batch["_mask"].sum()  # filler does not count


def main(args):
    sharding = NamedSharding(Mesh(jax.devices(), ("data",)), P("data"))
    params = init(jax.random.key(0), args.classes)
    optimizer_state = optimizer.init(params)
    with (
        jf.Feed.from_config(args.train, sharding=sharding) as train,
        jf.Feed.from_config(args.validation, sharding=sharding) as validation,
    ):
        while (epoch := train.epoch) < args.epochs:
            for batch in train:
                params, optimizer_state, loss = train_step(params, optimizer_state, batch)
            right, seen = map(
                sum, zip(*(score(params, batch) for batch in validation), strict=True)
            )
            print(f"epoch {epoch} loss {loss:.3f} right {right} of {seen}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("train", help="the config for training")
    parser.add_argument("validation", help="the config for evaluation")
    parser.add_argument("--classes", type=int, default=10)
    parser.add_argument("--epochs", type=int, default=10)
    main(parser.parse_args())
