"""Makes the data of train_vlm.py: questions about 0 to 5 photos, and sums. Tokens are bytes.

python prepare_captions.py PHOTOS ../data/chats    # PHOTOS/CLASS/*.jpg
"""

import pathlib
import random
import sys

import numpy as np

import jaxfeed as jf

IMAGE = 1  # the token that stands for an image


def chat(photos, question, answer):
    prompt = bytes([IMAGE] * len(photos)) + question.encode()
    tokens = np.frombuffer(prompt + answer.encode(), "uint8")
    return {"tokens": tokens, "assistant": np.arange(len(tokens)) >= len(prompt), "images": photos}


def main(folder, output):
    rng, photos = random.Random(0), sorted(pathlib.Path(folder).glob("*/*.jpg"))
    groups = [rng.sample(photos, n % 6) for n in range(120)]
    chats = {
        "photos": [
            chat(g, "Name them: ", " ".join(p.parent.name for p in g) + ".") for g in groups
        ],
        "sums": [chat([], f"{a}+{b}=", f"{a + b}.") for a in range(20) for b in range(20)],
    }
    for name, rows in chats.items():
        jf.convert(rows, f"{output}/{name}", schema={"images": jf.fields.Images()})


if __name__ == "__main__":
    main(*sys.argv[1:])
