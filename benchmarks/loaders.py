"""jaxfeed with its default options beside the other loaders, each at its best setting."""

import functools
import io
import json
import statistics
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import soundfile
import xxhash

import jaxfeed as jf
from benchmarks import data, decoders, peers
from benchmarks.timing import apart, drop_cache, endless, in_turn, rate, ratio, spread, table


def rows(options):
    images, labels = data.fashion()
    matrix = np.column_stack([images.reshape(-1, 784), labels])
    folder = data.fashion_rows()

    def gather():
        order = np.array_split(np.random.permutation(len(images)), len(images) // 256)
        return ({"image": images[some], "label": labels[some]} for some in order)

    race = Race("rows", "28x28 rows and a label, batch 256 (rows/s)", 256, 256, folder, lambda d: d)
    typed = {"Hugging Face, typed columns": peers.HuggingFaceTyped(decoders.rows)}
    race.run(
        list(map(bytes, matrix)), {"NumPy gather in RAM": gather}, options, peers.PEERS | typed
    )


def _token_stream():
    folder = data.tokens()
    stream = apart(lambda: np.concatenate(jf.load(folder).column("tokens")))
    return stream, np.pad(stream, (0, -len(stream) % 2048)).reshape(-1, 2048)


def token_rows(options):
    """Rows that were cut beforehand. The peers store uint16 and give int32."""
    _, cut = _token_stream()
    records = list(map(bytes, cut))

    def ours(dtype, prepare):
        examples = ({"tokens": row.astype(dtype)} for row in cut)
        folder = data.made(f"token-rows-{dtype}", functools.partial(jf.convert, examples))
        return Race("tokens", "", 32, 0, folder, prepare)

    def widen(batch):
        return {"tokens": batch["tokens"].astype(np.int32)}

    race = ours("int32", lambda rows: rows)
    starts = {
        "jaxfeed, stored as int32": race.ours,
        "jaxfeed, uint16 and a batched map": ours("uint16", lambda d: d.map(widen, True)).ours,
    }
    contenders = {name: peers.PEERS[name] for name in ("Hugging Face", "LitData")}
    contenders["LitData, token layout"] = peers.LitDataTokens
    contenders["PyTorch DataLoader"] = peers.PyTorch
    for name, peer in contenders.items():
        setting, start = race.fastest_setting(peer, records, options)
        starts[f"{name}, {setting}"] = start
    race.check(records, starts.values())
    warm = in_turn({n: _timed(start, options) for n, start in starts.items()}, options.rounds)
    own = next(iter(warm.values()))
    lines = [[n, spread(each, 32 * 2048), f"{ratio(own, each):.2f}x"] for n, each in warm.items()]
    table("Rows of 2048 cut beforehand, batch 32 (tokens/s)", ["Loader", "Warm", "jaxfeed"], lines)


def tokens(options):
    """The peers read rows that were cut beforehand, and find segments by the end token."""
    folder, (_, cut) = data.tokens(), _token_stream()
    title = "Rows of 2048 with segments and positions, batch 32 (tokens/s)"
    race = Race("segments", title, 32, 32 * 2048, folder, lambda d: d.pack(2048))
    layouts = {"LitData, token layout": peers.LitDataTokens}
    race.run(list(map(bytes, cut)), {}, options, peers.PEERS | layouts)


def jpeg(options):
    records = data.photos(options.photos)
    folder = _media(records, "image", jf.fields.Image())
    crop = jf.image.random_resized_crop(224)

    def pillow():
        return ThreadPoolExecutor(peers.CORES).map(decoders.jpeg, _in_batches(records, 32))

    title = "JPEG, antialiased random resized crop to 224, batch 32 (images/s)"
    race = Race("jpeg", title, 32, 32, folder, lambda d: d.random_map(crop))
    race.run(records, {"Pillow on all cores": pillow}, options)


def _decode_only(records):
    return sum(len(soundfile.read(io.BytesIO(record), dtype="float32")[0]) for record in records)


def flac(options):
    records = data.flac_clips(options.audio, decoders.FRAMES)
    folder = _media(records, "audio", jf.fields.Audio())
    pool = functools.cache(lambda: ProcessPoolExecutor(peers.CORES))
    bare = {
        "Bare decoding on all cores": lambda: pool().map(_decode_only, _in_batches(records * 4, 16))
    }
    title = "FLAC clips of 3 to 5 s, decoded and padded, batch 16 (clips/s)"
    Race("flac", title, 16, 16, folder, lambda d: d.pad("audio", decoders.FRAMES)).run(
        records, bare, options
    )


def _in_batches(records, size):
    return [records[at : at + size] for at in range(0, len(records), size)]


def _named(name, records):
    return f"{name}-{xxhash.xxh3_64_hexdigest(b''.join(records))}"


def _media(records, field, kind):
    examples = ({field: record} for record in records)
    return data.made(
        _named(field, records), lambda f: jf.convert(examples, f, schema={field: kind})
    )


def _timed(start, options):
    return lambda: rate(endless(start()), options.seconds)


def _written(peer, records):
    return data.made(_named(peer.__name__, records), functools.partial(peer.write, records))


class Race:
    def __init__(self, name, title, size, units, folder, prepare):
        self.name, self.title, self.size, self.units = name, title, size, units
        self.folder, self.prepare, self.decode = folder, prepare, getattr(decoders, name)

    def ours(self, **where):
        dataset = self.prepare(jf.load(self.folder))
        return jf.Feed(dataset, self.size, shuffle=True, **where or {"host": (0, 1)}).__iter__

    def fastest_setting(self, peer, records, options):
        settings = peer.settings(_written(peer, records), self.size, self.decode)
        return max(settings.items(), key=lambda setting: apart(_timed(setting[1], options)))

    def run(self, records, references, options, contenders=peers.PEERS):
        timed = functools.partial(_timed, options=options)
        best = {"jaxfeed": ("defaults", self.ours)}
        simplest = {"jaxfeed": (self.ours, self.folder)}  # a cold run is too short to start workers
        for name, peer in contenders.items():
            best[name] = self.fastest_setting(peer, records, options)
            folder = _written(peer, records)
            settings = peer.settings(folder, self.size, self.decode)
            simplest[name] = next(iter(settings.values())), folder
        self.check(records, [start for _, start in best.values()])

        measures = {name: timed(start) for name, (_, start) in best.items()}
        measures |= {name: timed(lambda epoch=epoch: epoch) for name, epoch in references.items()}
        warm = in_turn(measures, options.rounds)
        cold = in_turn(
            {
                n: functools.partial(self.cold, s, f, options.seconds)
                for n, (s, f) in simplest.items()
            },
            3,
        )
        fastest = max(contenders, key=lambda name: statistics.median(warm[name]))
        starts = {"jaxfeed": None, fastest: best[fastest][1]}
        placed = in_turn(
            {n: functools.partial(self.placed, s, options.seconds) for n, s in starts.items()}, 3
        )
        lines = [
            [
                name,
                best.get(name, [""])[0],
                *(
                    spread(found[name], self.units) if name in found else ""
                    for found in (warm, cold, placed)
                ),
                f"{ratio(warm['jaxfeed'], warm[name]):.2f}x",
            ]
            for name in warm
        ]
        table(
            self.title, ["Loader", "Setting", "Warm", "Cold", "On device", "jaxfeed, warm"], lines
        )
        medians = {name: statistics.median(warm[name]) * self.units for name in best}
        (data.WORK / f"{self.name}.json").write_text(json.dumps([self.title, medians]))

    def check(self, records, starts):
        """An epoch of each has as many rows as were stored, and their values."""
        field = next(iter(self.decode(records[:1])))

        def totals(batches):
            rows = [batch[field][batch.get("_mask", slice(None))] for batch in batches]
            return sum(map(len, rows)), sum(np.abs(part).sum(dtype="f8") for part in rows)

        count, total = apart(lambda: totals(map(self.decode, _in_batches(records, self.size))))
        for start in starts:
            found = apart(lambda start=start: totals(start()()))
            tolerance = 0.02 if self.name == "jpeg" else 1e-9  # crops are random
            assert found[0] == count and abs(found[1] / total - 1) < tolerance, (
                start,
                found,
                count,
                total,
            )

    def cold(self, start, folder, seconds):
        """From opening, with none of the files in the page cache."""
        drop_cache(folder)
        began, count = time.perf_counter(), 0
        for _ in start()():
            count += 1
            if time.perf_counter() > began + seconds:
                break
        return count / (time.perf_counter() - began)

    def placed(self, start, seconds):
        import jax

        batches = endless(start()) if start else None
        if batches:
            next(batches)  # its workers are forked before JAX starts threads
        sharding = jax.NamedSharding(jax.sharding.Mesh(jax.devices(), "data"), jax.P("data"))
        if batches:
            return rate((jax.device_put(batch, sharding) for batch in batches), seconds)
        return rate(endless(self.ours(sharding=sharding)), seconds)
