"""Fine-tunes on chats in a model's own template, with a loss on the answers only.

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


def as_chat(row):
    """Rows that have `messages` already need no transform."""
    question = {"role": "user", "content": row["question"]}
    return {"messages": [question, {"role": "assistant", "content": row["answer"]}]}


@jax.jit
def train_step(params, optimizer_state, batch):
    loss, grads = jax.value_and_grad(model.loss)(params, batch)
    updates, optimizer_state = optimizer.update(grads, optimizer_state)
    return optax.apply_updates(params, updates), optimizer_state, loss


def main(args):
    # On a pod, convert once beforehand. The same call then only opens the result.
    documents = jf.convert(
        args.input, args.output, transform=as_chat, tokenizer=args.tokenizer, chat="messages"
    )
    rows = documents.pack(
        args.length, mode="whole", targets=True, mask="assistant", overlong="split"
    )
    print(f"{len(documents)} examples fill {len(rows)} rows to {rows.fill:.1%}")

    sharding = NamedSharding(Mesh(jax.devices(), ("data",)), P("data"))
    params = model.init(jax.random.key(0), args.vocabulary)  # or restore a pre-trained model here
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
    parser.add_argument("--tokenizer", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--vocabulary", type=int, default=49_152, help="the tokenizer's size")
    parser.add_argument("--epochs", type=int, default=2)
    parser.add_argument("--batch-size", type=int, default=4)
    parser.add_argument("--length", type=int, default=512)
    main(parser.parse_args())
