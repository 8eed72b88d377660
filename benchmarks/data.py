"""Real data for the benchmarks, and the folder in which its converted forms are kept."""

import gzip
import io
import pathlib
import re
import shutil

import numpy as np

import jaxfeed as jf
from benchmarks.timing import apart

WORK = pathlib.Path(__file__).parent.parent / "build/bench"

# jaxfeed imports a name on first use, which must not fall into a timing.
for _name in dir(jf):
    getattr(jf, _name)


class Missing(Exception):
    pass


def _debian(package, path):
    if not pathlib.Path(path).exists():
        raise Missing(f"install Debian's package {package}.")
    return pathlib.Path(path)


def made(name, make):
    """The folder that `make(folder)` fills. It is kept between runs."""
    folder, done = WORK / name, WORK / f"{name}.done"
    if not done.exists():
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        apart(lambda: make(folder) is None)
        done.touch()
    return folder


def random_documents(count, conversions=1):
    """Documents of 1 to 63 random tokens. They are the same however many conversions add them."""

    def convert(folder):
        import pyarrow as pa
        import pyarrow.parquet

        rng = np.random.default_rng(0)
        offsets = np.append(0, rng.integers(1, 64, count).cumsum())
        tokens = pa.LargeListArray.from_arrays(
            offsets, rng.integers(50_000, size=offsets[-1], dtype="u2")
        )
        for number in range(conversions):
            rows = tokens[number * count // conversions : (number + 1) * count // conversions]
            pa.parquet.write_table(pa.table({"tokens": rows}), file := folder / f"{number}.parquet")
            jf.convert(file, folder / "data", mode="append", workers=0)
            file.unlink()

    return made(f"random-documents-{count}-{conversions}", convert) / "data"


def fashion():
    folder = _debian("dataset-fashion-mnist", "/usr/share/datasets/fashion-mnist")
    images, labels = (gzip.decompress(p.read_bytes()) for p in sorted(folder.glob("train-*")))
    return np.frombuffer(images[16:], "u1").reshape(-1, 28, 28), np.frombuffer(labels[8:], "u1")


def fashion_rows():
    def convert(folder):
        pairs = zip(*fashion(), strict=True)
        jf.convert(({"image": image, "label": label} for image, label in pairs), folder)

    return made("fashion", convert)


def texts():
    """Short dictionary entries, and the long pages of Python's manual."""
    dictionary = _debian("dict-gcide", "/usr/share/dictd/gcide.dict.dz")
    manual = _debian("python3.11-doc", "/usr/share/doc/python3.11/html/_sources")
    entries = re.split(
        r"\n\n(?=\S)", gzip.decompress(dictionary.read_bytes()).decode("cp1252", "replace")
    )
    return entries + [path.read_text() for path in sorted(manual.rglob("*.txt"))]


def tokens():
    rows = [] if (WORK / "tokens.done").exists() else [{"text": text} for text in texts()]
    return made(
        "tokens", lambda folder: jf.convert(rows, folder, tokenizer="openai-community/gpt2")
    )


def _files(folder, flag, *suffixes):
    paths = sorted(pathlib.Path(folder).rglob("*")) if folder else []
    if not (paths := [path for path in paths if path.suffix.lower() in suffixes]):
        raise Missing(f"name a folder with {flag}.")
    return paths


def photos(folder):
    """Repeated up to 4,000, so that the start of an epoch counts for little."""
    files = [path.read_bytes() for path in _files(folder, "--photos", ".jpg", ".jpeg")[:4000]]
    return files * (4000 // len(files))


def flac_clips(folder, frames):
    """The first channel of all the audio, cut into clips of 60% to 100% of `frames`."""
    import soundfile

    paths = _files(folder, "--audio", ".wav", ".flac")[:1000]
    sound = np.concatenate(
        [soundfile.read(p, dtype="int16", always_2d=True)[0][:, 0] for p in paths]
    )
    rng, clips = np.random.default_rng(0), []
    for size in rng.integers(int(0.6 * frames), frames, 1024):
        start = rng.integers(len(sound) - size)
        soundfile.write(file := io.BytesIO(), sound[start : start + size], 16_000, format="FLAC")
        clips.append(file.getvalue())
    return clips
