"""Trains a classifier on random clips, and evaluates each video on several views.

python train_video.py VIDEOS ../data/videos    # VIDEOS/{train,val}/CLASS/*.mp4
"""

import argparse

import jax
import jax.numpy as jnp
import optax
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

import jaxfeed as jf

FRAMES, VIEWS, SIDE, WIDTH = 4, 3, 32, 16
optimizer = optax.adam(1e-2)


def init(classes):
    kernel = jax.nn.initializers.he_normal()(jax.random.key(0), (2, 4, 4, 3, WIDTH))
    return {"kernel": kernel, "out": jnp.zeros((WIDTH, classes))}


def predict(params, clips):
    layout = "NTHWC", "THWIO", "NTHWC"
    x = jax.lax.conv_general_dilated(
        clips / 127.5 - 1, params["kernel"], (1, 4, 4), "VALID", dimension_numbers=layout
    )
    return jax.nn.relu(x).mean(axis=(1, 2, 3)) @ params["out"]


@jax.jit
def train_step(params, optimizer_state, batch):
    def loss_of(params):
        logits = predict(params, batch["video"])
        return optax.softmax_cross_entropy_with_integer_labels(logits, batch["label"]).mean()

    loss, grads = jax.value_and_grad(loss_of)(params)
    updates, optimizer_state = optimizer.update(grads, optimizer_state)
    return optax.apply_updates(params, updates), optimizer_state, loss


@jax.jit
def score(params, batch):
    """A video's class is the likeliest on average over its views."""
    logits = jax.vmap(predict, (None, 0))(params, batch["video"])
    right = jax.nn.softmax(logits).mean(axis=1).argmax(axis=-1) == batch["label"]
    return jnp.array([(right & batch["_mask"]).sum(), batch["_mask"].sum()])


def main(args):
    videos = jf.convert(args.videos, args.output)
    clips = videos.random_map(jf.video.random_clip(FRAMES, stride=2))
    clips = clips.random_map(jf.image.random_resized_crop(SIDE, (0.5, 1), field="video"))
    views = jf.load(args.output, "val").map(jf.video.clips(FRAMES, VIEWS, stride=2))
    views = views.map(jf.image.center_crop(SIDE, resize=SIDE, field="video"))

    rows = NamedSharding(Mesh(jax.devices(), ("data",)), P("data"))
    params = init(len(videos.schema["label"].names))
    optimizer_state = optimizer.init(params)
    with jf.Feed(clips, args.batch_size, shuffle=True, repeat=True, sharding=rows) as feed:
        for step, batch in zip(range(args.steps), feed, strict=False):
            params, optimizer_state, loss = train_step(params, optimizer_state, batch)
            if step % 20 == 0 or step == args.steps - 1:
                print(f"step {step} loss {loss:.4f}")
    with jf.Feed(views, args.batch_size, sharding=rows) as feed:
        right, seen = sum(score(params, batch) for batch in feed)
    print(f"right {right} of {seen}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("videos", help="a folder with train/ and val/")
    parser.add_argument("output", help="the folder for the dataset")
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--batch-size", type=int, default=8)
    main(parser.parse_args())
