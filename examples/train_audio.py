"""Learns a denoising filter from records of two FLAC files, cropped at one offset.

python train_audio.py SPEECH_FOLDER ../data/pairs ../configs/audio.yaml
"""

import argparse
import io

import jax
import jax.numpy as jnp
import numpy as np
import optax
import soundfile
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

import jaxfeed as jf

RATE, TAPS = 16_000, 33
optimizer = optax.adam(1e-2)


def flac(samples):
    file = io.BytesIO()
    soundfile.write(file, samples.clip(-1, 1), RATE, format="FLAC")
    return file.getvalue()


def make_pair(row):
    """With pairs of files on disk, give their paths instead: {"noisy": path, "clean": path}."""
    clean = jf.audio.resample(RATE, mono=True)(row)["audio"]
    noise = np.random.default_rng(len(clean)).normal(0, 0.05, clean.shape)
    return {"noisy": flac(clean + noise), "clean": flac(clean)}


@jax.jit
def train_step(taps, optimizer_state, batch):
    def loss_of(taps):
        filtered = jax.vmap(lambda clip: jnp.convolve(clip, taps, "same"))(batch["noisy"][..., 0])
        return jnp.mean((filtered - batch["clean"][..., 0]) ** 2)

    loss, grads = jax.value_and_grad(loss_of)(taps)
    updates, optimizer_state = optimizer.update(grads, optimizer_state)
    return optax.apply_updates(taps, updates), optimizer_state, loss


def main(args):
    schema = {"noisy": jf.fields.Audio(), "clean": jf.fields.Audio()}
    jf.convert(args.speech, args.output, transform=make_pair, schema=schema)

    sharding = NamedSharding(Mesh(jax.devices(), ("data",)), P("data"))
    taps = jnp.zeros(TAPS).at[TAPS // 2].set(1)
    optimizer_state = optimizer.init(taps)
    with jf.Feed.from_config(args.config, sharding=sharding) as feed:
        for step, batch in zip(range(args.steps), feed, strict=False):
            taps, optimizer_state, loss = train_step(taps, optimizer_state, batch)
            if step % 20 == 0 or step == args.steps - 1:
                print(f"step {step} error {10 * jnp.log10(loss):.1f} dB")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("speech", help="a folder of audio files")
    parser.add_argument("output", help="the folder for the pairs, as the config names it")
    parser.add_argument("config")
    parser.add_argument("--steps", type=int, default=100)
    main(parser.parse_args())
