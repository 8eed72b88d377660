"""The share of a chat conversion that goes to checking the content, by length of conversation.

python -m benchmarks.chats
"""

import random
import string
import tempfile
import time

import jaxfeed as jf
from benchmarks.timing import seconds_for, table
from jaxfeed.conversion.text.content_check import ContentCheck

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
MESSAGES = 8192


def chats(length):
    rng = random.Random(0)
    words = ["".join(rng.choices(string.ascii_lowercase, k=rng.randint(2, 7))) for _ in range(5000)]
    for _ in range(MESSAGES // length):
        texts = (" ".join(rng.choices(words, k=rng.randint(5, 120))) for _ in range(length))
        roles = ["user", "assistant"] * (length // 2)
        yield {"m": [{"role": r, "content": t} for r, t in zip(roles, texts, strict=True)]}


def measure(length):
    spent, shown = [], ContentCheck.shown

    def timed(*arguments):
        started = time.perf_counter()
        result = shown(*arguments)
        spent.append(time.perf_counter() - started)
        return result

    rows, ContentCheck.shown = list(chats(length)), timed
    with tempfile.TemporaryDirectory() as folder:
        whole = seconds_for(lambda: jf.convert(rows, folder, tokenizer=MODEL, chat="m", workers=0))
    ContentCheck.shown = shown
    return [length, f"{sum(spent) / MESSAGES * 1e6:.1f}", f"{sum(spent) / whole:.1%}"]


if __name__ == "__main__":
    measure(2)  # loads the tokenizer
    header = ["Messages in a chat", "Microseconds for a message", "Share of the conversion"]
    table("The check of content", header, map(measure, (2, 16, 128)))
