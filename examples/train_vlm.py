"""Trains a tiny vision-language model on a packed mix, and resumes on any number of hosts.

python prepare_captions.py PHOTOS ../data/chats
python launch_local.py --hosts 2 train_vlm.py --data ../data/chats --checkpoints /tmp/vlm
"""

import argparse

import jax
import jax.numpy as jnp
import model
import numpy as np
import optax
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P
from orbax.checkpoint import v1 as ocp
from prepare_captions import IMAGE

import jaxfeed as jf

PATCH = 8
optimizer = optax.adam(3e-3)


def packed(chats, side):
    """Rows in which each image's token has become one for each of its patches."""
    patches = (side // PATCH) ** 2

    def expand(row):
        times = np.where(row["tokens"] == IMAGE, patches, 1)
        return row | {name: row[name].repeat(times) for name in ("tokens", "assistant")}

    more = (patches - 1) * chats.lengths("images")
    chats = chats.map(jf.image.resize(side, "images"))
    chats = chats.map(expand, lengths={"tokens": lambda n: n + more})
    budgets = {"tokens": 96 + 8 * patches, "images": 8}
    return chats.pack(budgets, mode="whole", targets=True, mask="assistant")


def init_state():
    for_text, for_images = jax.random.split(jax.random.key(0))
    see = 0.01 * jax.random.normal(for_images, (PATCH * PATCH * 3, model.WIDTH))
    params = model.init(for_text) | {"see": see}
    return {"params": params, "optimizer": optimizer.init(params)}


def loss_of(params, batch):
    rows, images, side, _, _ = batch["images"].shape
    # An excluded document leaves padding between the others, so put the real images first.
    real_first = jnp.argsort(batch["images_segment_ids"] == 0, stable=True)
    pixels = jnp.take_along_axis(batch["images"], real_first[..., None, None, None], axis=1)
    grid = pixels.reshape(rows, images, side // PATCH, PATCH, side // PATCH, PATCH * 3)
    patches = grid.swapaxes(3, 4).reshape(rows, -1, PATCH * PATCH * 3) / 127.5 - 1
    # A row's images are in the order of its documents, so its nth placeholder is its nth patch.
    is_patch = (batch["tokens"] == IMAGE)[..., None]
    number = jnp.maximum(is_patch.cumsum(axis=1) - 1, 0)
    seen = jnp.take_along_axis(patches @ params["see"], number, axis=1)
    return model.loss(params, batch, jnp.where(is_patch, seen, params["embed"][batch["tokens"]]))


@jax.jit
def train_step(state, batch):
    loss, grads = jax.value_and_grad(loss_of)(state["params"], batch)
    updates, optimizer_state = optimizer.update(grads, state["optimizer"])
    params = optax.apply_updates(state["params"], updates)
    return {"params": params, "optimizer": optimizer_state}, loss


def main(args):
    if not jax.distributed.is_initialized():
        jax.distributed.initialize()
    mesh, weights = Mesh(jax.devices(), ("data",)), {"photos": 2, "sums": 1}
    sources = {name: packed(jf.load(f"{args.data}/{name}"), args.side) for name in weights}
    rows = NamedSharding(mesh, P("data"))
    feed = jf.Feed(jf.mix(sources, weights), args.batch_size, shuffle=True, sharding=rows)
    state = jax.jit(init_state, out_shardings=NamedSharding(mesh, P()))()

    with feed, ocp.training.Checkpointer(args.checkpoints) as checkpointer:
        if checkpointer.latest is not None:
            state = checkpointer.load_checkpointables(None, {"state": state, "feed": feed})["state"]
        batches = iter(feed)
        while (step := feed.step) < args.steps:
            state, loss = train_step(state, next(batches))
            line = f"step {step} loss {loss:.4f}"
            if jax.process_index() == 0:
                print(line, flush=True)
            if feed.step % args.save_every == 0:
                checkpointer.save_checkpointables_async(feed.step, {"state": state, "feed": feed})


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", required=True, help="holds the datasets photos/ and sums/")
    parser.add_argument("--checkpoints", required=True, help="an absolute path or a URL")
    parser.add_argument("--steps", type=int, default=120)
    parser.add_argument("--save-every", type=int, default=40)
    parser.add_argument("--batch-size", type=int, default=6)
    parser.add_argument("--side", type=int, default=16, help=f"of an image; a multiple of {PATCH}")
    main(parser.parse_args())
