"""Evaluates a language model exactly: every target counts once, on any number of hosts.

python launch_local.py --hosts 2 evaluate.py ../configs/evaluate.yaml
"""

import argparse

import jax
import model
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P
from orbax.checkpoint import v1 as ocp
from train_lm import init_state

import jaxfeed as jf


@jax.jit
def totals(params, batch):
    # The last batch is filled up, so all hosts run the same steps. Filler has no targets.
    return model.token_losses(params, batch).sum(), batch["loss_mask"].sum(), batch["_mask"].sum()


def main(args):
    if not jax.distributed.is_initialized():
        jax.distributed.initialize()
    mesh = Mesh(jax.devices(), ("data",))
    state = jax.jit(init_state, out_shardings=NamedSharding(mesh, P()))()
    if args.checkpoints:
        with ocp.training.Checkpointer(args.checkpoints) as checkpointer:
            state = checkpointer.load_checkpointables(None, {"state": state})["state"]

    loss = targets = rows = 0
    with jf.Feed.from_config(args.config, sharding=NamedSharding(mesh, P("data"))) as feed:
        for batch in feed:
            batch_loss, batch_targets, batch_rows = totals(state["params"], batch)
            loss += float(batch_loss)
            targets += int(batch_targets)
            rows += int(batch_rows)
    if jax.process_index() == 0:
        print(f"loss {loss / targets:.4f} targets {targets} rows {rows}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("config")
    parser.add_argument("--checkpoints", help="those of train_lm.py (default: an untrained model)")
    main(parser.parse_args())
