"""Learns to tell spoken words apart, from batches in buckets of duration.

python train_speech.py WORDS_FOLDER ../data/speech ../configs/speech.yaml
"""

import argparse

import jax
import jax.numpy as jnp
import optax
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

import jaxfeed as jf

FRAME, PARTS = 200, 4
optimizer = optax.adam(3e-2)


def features(batch):
    """The mean log spectrum of each quarter of a recording. Its padding takes no part."""
    samples = batch["audio"][..., 0]
    frames = samples.reshape(len(samples), -1, FRAME)
    spectra = jnp.log(jnp.abs(jnp.fft.rfft(frames)) + 1e-3)
    part = FRAME * PARTS * jnp.arange(frames.shape[1]) // batch["audio_length"][:, None]
    weights = jax.nn.one_hot(part, PARTS)  # all zeros past the recording's end
    means = jnp.einsum("bfp,bfs->bps", weights, spectra) / weights.sum(1)[..., None].clip(1)
    return jax.nn.standardize(means.reshape(len(samples), -1))


@jax.jit
def train_step(weights, optimizer_state, batch):
    def loss_of(weights):
        logits = features(batch) @ weights / 10
        losses = optax.softmax_cross_entropy_with_integer_labels(logits, batch["label"])
        return jnp.mean(losses, where=batch["_mask"])

    loss, grads = jax.value_and_grad(loss_of)(weights)
    updates, optimizer_state = optimizer.update(grads, optimizer_state)
    return optax.apply_updates(weights, updates), optimizer_state, loss


def main(args):
    words = jf.convert(args.words, args.output).schema["label"].names
    mesh = Mesh(jax.devices(), ("data",))
    weights = jnp.zeros((PARTS * (FRAME // 2 + 1), len(words)))
    state = jax.device_put((weights, optimizer.init(weights)), NamedSharding(mesh, P()))
    with jf.Feed.from_config(args.config, sharding=NamedSharding(mesh, P("data"))) as feed:
        steps = {}
        for spec in feed.batch_specs():  # so that no step waits for a compilation
            print("compiling for", spec["audio"].shape)
            steps[spec["audio"].shape] = train_step.lower(*state, spec).compile()
        for epoch in range(args.epochs):
            losses = []
            for batch in feed:
                *state, loss = steps[batch["audio"].shape](*state, batch)
                losses.append(loss)
            print(f"epoch {epoch} loss {sum(losses) / len(losses):.3f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", help="a folder with a folder of recordings for each word")
    parser.add_argument("output", help="the folder for the dataset, as the config names it")
    parser.add_argument("config")
    parser.add_argument("--epochs", type=int, default=10)
    main(parser.parse_args())
