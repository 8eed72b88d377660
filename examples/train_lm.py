"""Trains a language model on a packed mix, and resumes from its checkpoints on any hosts.

Run the same command on every host of a pod:

    python train_lm.py --data gs://bucket/data --checkpoints gs://bucket/run

On SIGTERM to any host, all hosts agree on a step, save there, and exit.
"""

import argparse
import functools

import jax
import jax.numpy as jnp
import model
import optax
from jax.experimental.multihost_utils import reached_preemption_sync_point
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P
from orbax.checkpoint import v1 as ocp

import jaxfeed as jf

optimizer = optax.adam(3e-3)


def init_state():
    params = model.init(jax.random.key(0))
    return {"params": params, "optimizer": optimizer.init(params)}


@functools.partial(jax.jit, donate_argnums=0)
def train_step(state, batch):
    loss, grads = jax.value_and_grad(model.loss)(state["params"], batch)
    updates, optimizer_state = optimizer.update(grads, state["optimizer"])
    params = optax.apply_updates(state["params"], updates)
    return {"params": params, "optimizer": optimizer_state}, loss


@jax.jit
def checksum(batch):
    """Logged with the loss, it shows that two runs saw the same global batch."""
    words = jnp.stack([field.astype(jnp.uint32) for field in jax.tree.leaves(batch)]).ravel()
    return (words * (jnp.arange(1, words.size + 1, dtype=jnp.uint32) * 0x2545F491)).sum()


def main(args):
    if not jax.distributed.is_initialized():
        jax.distributed.initialize()
    mesh = Mesh(jax.devices(), ("data",))

    sources = {
        name: jf.load(f"{args.data}/{name}").pack(args.length, targets=True, unit=args.unit)
        for name in ("code", "prose")
    }
    feed = jf.Feed(
        jf.mix(sources, weights={"code": 0.7, "prose": 0.3}),
        batch_size=args.batch_size,
        shuffle=True,
        seed=0,
        on_change=args.on_change,
        sharding=NamedSharding(mesh, P("data")),
    )
    state = jax.jit(init_state, out_shardings=NamedSharding(mesh, P()))()

    policies = ocp.training.save_decision_policies
    when = policies.AnySavePolicy(
        [policies.FixedIntervalPolicy(args.save_every), policies.PreemptionCheckpointingPolicy()]
    )

    with (
        feed,
        ocp.training.Checkpointer(args.checkpoints, save_decision_policy=when) as checkpointer,
    ):
        if checkpointer.latest is not None:
            restored = checkpointer.load_checkpointables(None, {"state": state, "feed": feed})
            state = restored["state"]

        batches = iter(feed)
        while (step := feed.step) < args.steps:
            batch = next(batches)
            state, loss = train_step(state, batch)
            line = f"step {step} loss {loss:.4f} batch {checksum(batch):08x}"
            if jax.process_index() == 0:
                print(line, flush=True)
            # Here the model has learned from every batch that the feed has handed over.
            checkpointer.save_checkpointables_async(feed.step, {"state": state, "feed": feed})
            if reached_preemption_sync_point(feed.step):
                break  # leaving the `with` waits for the save


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", required=True, help="holds the datasets code/ and prose/")
    parser.add_argument("--checkpoints", required=True, help="an absolute path or a URL")
    parser.add_argument("--steps", type=int, default=120)
    parser.add_argument("--save-every", type=int, default=40)
    parser.add_argument("--batch-size", type=int, default=24)
    parser.add_argument("--length", type=int, default=64)
    parser.add_argument("--unit", type=int, help="the longest --length that the run may go on with")
    parser.add_argument("--on-change", choices=["raise", "continue"], default="raise")
    main(parser.parse_args())
