"""Learns to predict a robot's next actions from its last two camera frames and states.

python train_policy.py BRIDGE_FOLDER ../data/bridge ../configs/policy.yaml
python train_policy.py LEROBOT_FOLDER ../data/lerobot ../configs/lerobot.yaml

BRIDGE_FOLDER is BridgeData V2 as TFDS has prepared it, with episodes in the RLDS form. The policy
sees all that the config keeps beside the actions.
"""

import argparse
import pathlib

import jax
import jax.numpy as jnp
import optax
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

import jaxfeed as jf

HIDDEN, GRID = 128, 8
optimizer = optax.adam(1e-3)


def features(steps):
    """A coarse grid of colours from each frame, beside the states."""
    inputs = []
    for path, values in jax.tree.leaves_with_path(steps):
        if values.ndim == 5:
            shape = (*values.shape[:2], GRID, GRID, 3)
            values = jax.image.resize(values / 255 - 0.5, shape, "linear")
        if not path[0].key.startswith("action"):
            inputs.append(values.reshape(len(values), -1))
    return jnp.concatenate(inputs, axis=1)


def initial_weights(steps):
    inputs, outputs = features(steps).shape[1], steps["action"][0].size
    hidden = jax.random.normal(jax.random.key(0), (inputs, HIDDEN)) / inputs**0.5
    return {"hidden": hidden, "out": jnp.zeros((HIDDEN, outputs))}


def loss_of(weights, steps):
    actions = steps["action"]
    predicted = jax.nn.gelu(features(steps) @ weights["hidden"]) @ weights["out"]
    errors = ((predicted.reshape(actions.shape) - actions) ** 2).mean(axis=-1)
    # Past an episode's end a window repeats the last action, which is nothing to learn.
    return errors.mean(where=steps["action_valid"])


@jax.jit
def train_step(weights, optimizer_state, batch):
    loss, grads = jax.value_and_grad(loss_of)(weights, batch["steps"])
    updates, optimizer_state = optimizer.update(grads, optimizer_state)
    return optax.apply_updates(weights, updates), optimizer_state, loss


def main(args):
    # Frames stay image files or videos, and each window decodes only its own.
    is_tfds = any(pathlib.Path(args.episodes).rglob("features.json"))
    jf.convert(args.episodes, args.output, format_options={"frames": "files"} if is_tfds else {})

    sharding = NamedSharding(Mesh(jax.devices(), ("data",)), P("data"))
    with jf.Feed.from_config(args.config, sharding=sharding) as feed:
        weights = jax.jit(initial_weights)(feed.batch_at(0)["steps"])
        optimizer_state = optimizer.init(weights)
        for step, batch in zip(range(args.steps), feed, strict=False):
            weights, optimizer_state, loss = train_step(weights, optimizer_state, batch)
            if step % 20 == 0 or step == args.steps - 1:
                print(f"step {step} loss {loss:.4f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("episodes", help="a prepared TFDS folder, or one of LeRobot")
    parser.add_argument("output", help="the folder for the episodes, as the config names it")
    parser.add_argument("config")
    parser.add_argument("--steps", type=int, default=200)
    main(parser.parse_args())
