"""For demo.py: how often each token comes in a run that doubles its context.

Bytes do not tell where in the data they are from. So the run is replayed on twins of its datasets,
whose tokens count up from 1, and the replay is checked against the batches that were trained on.
"""

import itertools

import numpy as np

import jaxfeed as jf

WEIGHTS = {"code": 0.7, "prose": 0.3}


def replay(sources, change_step, length, batch_size):
    def feed_of(length_now):
        packed = {
            n: data.pack(length_now, targets=True, unit=2 * length) for n, data in sources.items()
        }
        mixed = jf.mix(packed, WEIGHTS)
        return jf.Feed(mixed, batch_size, shuffle=True, host=(0, 1), on_change="continue")

    with feed_of(length) as before, feed_of(2 * length) as after:
        yield from itertools.islice(before, change_step)
        after.set_state(before.get_state())
        yield from after


def checksum(batch):
    """As train_lm.py logs it."""
    words = np.stack([batch[name].astype(np.uint32) for name in sorted(batch)]).ravel()
    factors = np.arange(1, words.size + 1, dtype=np.uint32) * np.uint32(0x2545F491)
    return f"{(words * factors).sum(dtype=np.uint32):08x}"


def count_tokens(folder, trained, *run):
    """For each source, how often each token is among as many tokens as the source has."""
    sources = {name: jf.load(folder / name) for name in WEIGHTS}
    text, places, twins = [np.zeros(1, np.uint8)], {}, {}
    for name, data in sources.items():
        first, documents = sum(map(len, text)), list(data.column("tokens"))
        text += documents
        places[name] = np.arange(first, sum(map(len, text)), dtype=np.int32)
        numbered = np.split(places[name], data.lengths("tokens").cumsum()[:-1])
        twins[name] = jf.convert(({"tokens": each} for each in numbered), folder / f"{name}-twin")
    text, given = np.concatenate(text), {name: [] for name in sources}
    counts = dict.fromkeys(sources, 0)
    for step, (batch, twin) in enumerate(
        zip(replay(sources, *run), replay(twins, *run), strict=True)
    ):
        assert (text[twin["tokens"]] == batch["tokens"]).all()
        assert step not in trained or checksum(batch) == trained[step]
        for name, own in places.items():
            given[name].append(
                twin["tokens"][(twin["tokens"] >= own[0]) & (twin["tokens"] <= own[-1])]
            )
            counts[name] += len(given[name][-1])
        if all(counts[name] >= len(own) for name, own in places.items()):
            break
    return {
        name: np.bincount(np.concatenate(given[name])[: len(own)] - own[0], minlength=len(own))
        for name, own in places.items()
    }
