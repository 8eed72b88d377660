"""A tiny byte-level transformer for the examples. It attends only within a packed document."""

import jax
import jax.numpy as jnp
import optax

VOCABULARY, WIDTH, HEADS, MAX_LENGTH = 256, 64, 4, 1024


def init(key, vocabulary=VOCABULARY):
    shapes = {
        "embed": (vocabulary, WIDTH),
        "place": (MAX_LENGTH, WIDTH),
        "attend": (WIDTH, 3 * WIDTH),
        "mix": (WIDTH, WIDTH),
        "up": (WIDTH, 2 * WIDTH),
        "down": (2 * WIDTH, WIDTH),
        "unembed": (WIDTH, vocabulary),
    }
    keys = jax.random.split(key, len(shapes))
    return {
        name: 0.05 * jax.random.normal(key, shape)
        for key, (name, shape) in zip(keys, shapes.items(), strict=True)
    }


def token_losses(params, batch, embedded=None):
    """The loss of each target, and 0 wherever `loss_mask` is False."""
    x = params["embed"][batch["tokens"]] if embedded is None else embedded
    x += params["place"][batch["positions"]]
    heads = (jax.nn.standardize(x) @ params["attend"]).reshape(*x.shape[:2], 3, HEADS, -1)
    same_document = batch["segment_ids"][:, None, :, None] == batch["segment_ids"][:, None, None, :]
    attended = jax.nn.dot_product_attention(
        *jnp.unstack(heads, axis=2), mask=same_document, is_causal=True
    )
    x += attended.reshape(x.shape) @ params["mix"]
    x += jax.nn.gelu(jax.nn.standardize(x) @ params["up"]) @ params["down"]
    logits = jax.nn.standardize(x) @ params["unembed"]
    losses = optax.softmax_cross_entropy_with_integer_labels(logits, batch["targets"])
    return losses * batch["loss_mask"]


def loss(params, batch, embedded=None):
    return token_losses(params, batch, embedded).sum() / jnp.maximum(batch["loss_mask"].sum(), 1)
