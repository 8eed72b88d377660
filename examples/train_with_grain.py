"""Trains the model of train_lm.py from ArrayRecord shards through Grain's `DataLoader`.

The batches are those of train_lm.py, and either script goes on from the other's checkpoints, on
any number of hosts and workers. Run the same command on every host:

    python train_with_grain.py --data gs://bucket/data --checkpoints gs://bucket/run
"""

import argparse

import jax
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P
from orbax.checkpoint import v1 as ocp
from train_lm import checksum, init_state, train_step

import jaxfeed as jf


def main(args):
    if not jax.distributed.is_initialized():
        jax.distributed.initialize()
    mesh = Mesh(jax.devices(), ("data",))
    rows = NamedSharding(mesh, P("data"))

    sources = {
        name: jf.load(f"{args.data}/{name}").pack(args.length, targets=True)
        for name in ("code", "prose")
    }
    data = jf.mix(sources, weights={"code": 0.7, "prose": 0.3})
    sampler = jf.Sampler(data, args.batch_size, shuffle=True, seed=0, workers=args.workers)
    batches = iter(sampler.data_loader(worker_buffer_size=2))
    state = jax.jit(init_state, out_shardings=NamedSharding(mesh, P()))()

    when = ocp.training.save_decision_policies.FixedIntervalPolicy(args.save_every)
    with ocp.training.Checkpointer(args.checkpoints, save_decision_policy=when) as checkpointer:
        if checkpointer.latest is not None:
            restored = checkpointer.load_checkpointables(None, {"state": state, "feed": batches})
            state = restored["state"]

        for step in range(batches.get_state()["step"], args.steps):
            # The loader gives this host's rows as NumPy arrays.
            batch = jax.make_array_from_process_local_data(rows, next(batches))
            state, loss = train_step(state, batch)
            line = f"step {step} loss {loss:.4f} batch {checksum(batch):08x}"
            if jax.process_index() == 0:
                print(line, flush=True)
            checkpointer.save_checkpointables_async(step + 1, {"state": state, "feed": batches})
    batches.close()


if __name__ == "__main__":  # Grain's workers import this file
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", required=True, help="holds the datasets code/ and prose/")
    parser.add_argument("--checkpoints", required=True, help="an absolute path or a URL")
    parser.add_argument("--workers", type=int, default=2, help="Grain's, on each host")
    parser.add_argument("--steps", type=int, default=120)
    parser.add_argument("--save-every", type=int, default=40)
    parser.add_argument("--batch-size", type=int, default=24)
    parser.add_argument("--length", type=int, default=64)
    main(parser.parse_args())
