"""Fine-tunes on questions and answers, with a loss on the answers only.

python finetune.py gsm8k_test.jsonl data/qa
"""

import argparse

import jax
import model
import numpy as np
import optax
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

import jaxfeed as jf

optimizer = optax.adam(3e-3)


def tokenize(row):
    """Bytes as tokens. With a real tokenizer, encode the two parts apart in the same way."""
    question, answer = (row["question"] + "\n").encode(), (row["answer"] + "\0").encode()
    return {
        "tokens": np.frombuffer(question + answer, np.uint8),
        "is_answer": np.arange(len(question) + len(answer)) >= len(question),
    }


@jax.jit
def train_step(params, optimizer_state, batch):
    loss, grads = jax.value_and_grad(model.loss)(params, batch)
    updates, optimizer_state = optimizer.update(grads, optimizer_state)
    return optax.apply_updates(params, updates), optimizer_state, loss


def main(args):
    # On a pod, convert once beforehand. The same call then only opens the result.
    documents = jf.convert(args.input, args.output, transform=tokenize)
    rows = documents.pack(
        args.length, mode="whole", targets=True, mask="is_answer", overlong="split"
    )
    print(f"{len(documents)} examples fill {len(rows)} rows to {rows.fill:.1%}")

    sharding = NamedSharding(Mesh(jax.devices(), ("data",)), P("data"))
    params = model.init(jax.random.key(0))  # or restore a pre-trained model here
    optimizer_state = optimizer.init(params)
    with jf.Feed(rows, args.batch_size, shuffle=True, sharding=sharding) as feed:
        while (epoch := feed.epoch) < args.epochs:
            losses, targets = [], 0
            for batch in feed:
                params, optimizer_state, loss = train_step(params, optimizer_state, batch)
                losses.append(loss)
                targets += batch["loss_mask"].sum()
            print(f"epoch {epoch} loss {np.mean(losses):.4f} targets {targets}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("input", help="any file whose rows have a question and an answer")
    parser.add_argument("output", help="the folder for the converted dataset")
    parser.add_argument("--epochs", type=int, default=2)
    parser.add_argument("--batch-size", type=int, default=8)
    parser.add_argument("--length", type=int, default=1024)
    main(parser.parse_args())
