"""The datasets, feeds and restores whose results the first release has pinned.

The same cases ran under that release, whose `split` was `stable=False`. Add no case, and change
none: each is compared with what `tests/fixtures/format-1-views.tar.xz` holds.
"""

import hashlib
import json

import numpy as np

import jaxfeed as jf

SHUFFLES = (False, True, "blocks")
ENDINGS = {"pad": {}, "drop": {"remainder": "drop"}, "repeat": {"repeat": True}}
# The first steps, both sides of the end of a window of "blocks", and a far one.
STEPS = (0, 1, 2, 127, 128, 100_003)


def plain(value):
    if isinstance(value, dict):
        return {name: plain(item) for name, item in value.items()}
    if isinstance(value, np.ndarray | np.generic):
        return [value.dtype.name, list(value.shape), value.tolist()]
    return list(map(plain, value)) if isinstance(value, list) else repr(value)


def summary(value):
    """A hash of values, dtypes, shapes and containers."""
    return hashlib.sha256(json.dumps(plain(value), sort_keys=True).encode()).hexdigest()[:16]


def noise(row, rng):
    return row | {"noise": rng.random()}


def more_noise(row, rng):
    return row | {"more": rng.integers(1000, size=2)}


def double(row):
    return row | {"id": row["id"] * 2}


def damaged(row):
    if row["id"] % 7 == 3:
        raise ValueError("a bad row")
    return row


def datasets(folder):
    text, other, media = (jf.load(folder / name) for name in ("text", "other", "media"))
    ids, other_ids = text.keep("id"), other.keep("id")
    noisy = ids.random_map(noise)
    both = {"b": ids, "a": other_ids}
    even, turns = jf.interleave(both), jf.interleave(both, "round_robin")
    cut = text.pack(16, targets=True, mask="mask", extra=["weights"], pad_id=-1)
    packs = {
        "cut": text.pack(16),
        "whole": other.pack(16, mode="whole", overlong="split"),
        "single": text[:50].pack(16, mode="single", overlong="truncate"),
    }
    objects = [{"id": n, "tokens": list(range(n, n + 1 + n % 9))} for n in range(40)]
    source = jf.from_source(objects, "objects")
    schedule = {0: {"cut": 3, "whole": 1, "single": 0}, 9: {"cut": 0.2, "whole": 0.3, "single": 1}}
    return {
        "stored": text,
        "first version": jf.load(folder / "text", version=1),
        "compressed": other,
        "keep": text.keep("tokens", "id"),
        "media": media,
        "media as files": jf.load(folder / "media", decode=False),
        "audio rate": media.keep("audio_rate", "id"),
        "audio crop": media.keep("audio").random_map(jf.audio.random_crop(8)),
        "plain ArrayRecord": jf.load(folder / "plain.array_record"),
        "TFDS": jf.load(folder / "tfds"),
        "objects": source.keep("id"),
        "slice": ids[7:250:3],
        "reversed": ids[::-1],
        "select": ids.select([5, 2, 2, 299, 17, 40, 41, 3]),
        "filter": text.filter(lambda row: len(row["tokens"]) % 3),
        "split": ids.split({"train": 0.8, "val": 0.2}, seed=4, stable=False)["val"],
        "concat": jf.concat([ids[:20], other_ids, ids[:0], ids[280:]]),
        "concat of interleaves": jf.concat([even, turns]),
        "even": even,
        "round robin": turns,
        "nested interleave": jf.interleave({"in": even, "out": ids[:9]}),
        "slice of an interleave": even[5:90],
        "map": ids.map(double),
        "batched map": ids.map(double, batched=True),
        "random maps": noisy.random_map(more_noise),
        "random map of a subset": ids[100:].random_map(noise),
        "subset of a random map": noisy.select([9, 4, 200, 31, 32, 77]),
        "halves of a random map": jf.concat([noisy[150:], noisy[:150]]),
        "concat with one random map": jf.concat(
            [other_ids.map(lambda row: row | {"noise": 0.5}), noisy]
        ),
        "random map of a concat": jf.concat([ids, ids]).random_map(noise),
        "random map of an interleave": even.random_map(noise),
        "interleave of random maps": jf.interleave({"a": noisy, "b": noisy[:30]}),
        "pad": text.keep("tokens", "id").pad("tokens", 12, value=7, truncate=True),
        "pad of objects": source.pad("tokens", 9),
        "pack": cut,
        "slice of a pack": cut[3:60:2],
        "pack of a subset": text.select([8, 3, 3, 90, 91, 250, 12, 13, 14]).pack(4, targets=True),
        "pack of a concat": jf.concat([text[:30].keep("tokens"), other.keep("tokens")]).pack(16),
        "pack of objects": source.pack(8, targets=True),
        "whole, split": text.pack(16, mode="whole", targets=True, overlong="split"),
        "whole, drop": text.pack(16, mode="whole", overlong="drop"),
        "single": text.pack(16, mode="single", targets=True, overlong="split"),
        "interleave of packs": jf.interleave(packs),
        "mix": jf.mix(both, {"a": 0.25, "b": 0.75}),
        "mix of packs": jf.mix(packs, schedule),
        "nested mix": jf.mix({"in": jf.mix(both), "even": even}, {"in": 2, "even": 3}),
        "random map of a mix": jf.mix(both).random_map(noise),
        "pad of a mix": jf.mix({"a": text, "b": text[:9]}).keep("tokens").pad("tokens", 40),
    }


def is_finite(data):
    return "jaxfeed mix" not in repr(data)


def facts(data):
    """What a dataset says of itself, and its rows outside a feed."""
    found = {"fingerprint": data.fingerprint, "repr": repr(data), "version": data.version}
    found["schema"] = repr(data.schema)
    if is_finite(data):
        found |= {"rows": summary(list(data)), "last row": summary(data[-1])}
    return found


def observe(feed, steps):
    origins = [feed.explain(step) for step in steps]
    return {
        "batches": [summary(feed.batch_at(step)) for step in steps],
        "explain": [
            [[row.source, row.records, [d.fingerprint[:4] for d in row.datasets]] for row in rows]
            for rows in origins
        ],
    }


def feeds(data):
    """Every shuffle with every way in which an epoch can end."""
    endings = ENDINGS if is_finite(data) else {"repeat": {}}
    found = {}
    for shuffle in SHUFFLES:
        for ending, options in endings.items():
            feed = jf.Feed(data, 6, shuffle=shuffle, seed=11, host=(0, 1), threads=0, **options)
            steps = STEPS if ending == "repeat" else (0, len(feed) - 1, len(feed), 129)
            feed.seek(steps[-1])
            found[f"{shuffle}, {ending}"] = observe(feed, steps) | {"state": feed.get_state()}
    return found


def histories(folder):
    """Runs of (data, batch size, steps). Each is restored from the state of the one before."""
    text, other = jf.load(folder / "text"), jf.load(folder / "other")
    ids = text.keep("id").random_map(noise)
    sources = {
        "a": text.pack(16),
        "b": other.pack(16, mode="whole", overlong="split"),
        "c": jf.mix({"x": text[:40].pack(16), "y": text[40:].pack(16)}),
        "d": jf.interleave({"x": other.pack(16), "y": text[::5].pack(16)}),
    }

    def mixes(*runs):
        return [
            (jf.mix({name: sources[name] for name in weights}, weights), size, steps)
            for weights, size, steps in runs
        ]

    sizes = [(ids, 8, 5), (ids, 70, 7), (ids, 4, 0), (ids, 12, 30), (ids, 8, 3)]
    weights = [{"a": 1, "b": 1}, {"a": 3, "c": 1}, {"b": 1, "c": 0, "d": 2}, {"a": 1, "b": 5}]
    weights += [{"a": 2, "b": 1, "c": 1, "d": 1}, {"c": 1, "d": 1}]
    lengths = (10, 10, 0, 135, 7, 140)
    found = {}
    for ending, options in ENDINGS.items():
        found[f"batch sizes, {ending}"] = sizes, options | {"shuffle": True}
    for shuffle in SHUFFLES:
        options = {"shuffle": shuffle, "on_change": "continue"}
        found[f"unchanged, {shuffle}"] = [(ids, 4, 70), (ids, 4, 70)], options
        runs = [(each, 4, steps) for each, steps in zip(weights, lengths, strict=True)]
        found[f"weights, {shuffle}"] = mixes(*runs), options
    runs = [(each, 2 + 2 * number, 9) for number, each in enumerate(weights)]
    found["weights and sizes"] = mixes(*runs), {"shuffle": True, "on_change": "continue"}
    skipping = text.keep("id").map(damaged)
    found["skipping"] = [(skipping, 4, 9), (skipping, 6, 50)], {"on_error": "skip"}
    return found


def run(data, size, steps, state, **options):
    """The batches after `state`, how they are explained, and the state after them."""
    with jf.Feed(data, size, host=(0, 1), **options) as feed:
        if state:
            feed.set_state(state)
        first, batches = feed.step, []
        while len(batches) < steps:
            batches.append(summary(next(iter(feed))))
        explained = observe(feed, range(first, feed.step, 11))["explain"]
        return {"batches": batches, "explain": explained, "state": feed.get_state()}


def samplers(folder):
    """What Grain gets from a sampler that is wired by hand."""
    data, found = jf.load(folder / "text"), {}
    for shuffle in SHUFFLES:
        for repeat in (False, True):
            sampler = jf.Sampler(data, 8, shuffle=shuffle, seed=2, repeat=repeat)
            rows = [sampler[index] for index in range(0, min(len(sampler), 1500), 37)]
            found[repr(sampler)] = [len(sampler), [[r.record_key, r.rng.random()] for r in rows]]
    return found
