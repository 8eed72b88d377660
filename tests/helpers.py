"""What many tests share: small datasets, comparisons and child processes."""

import itertools
import os
import pathlib
import subprocess
import sys
import tempfile
import textwrap
import time

import numpy as np

import jaxfeed as jf
from examples.launch_local import launch, wait

ROOT = pathlib.Path(__file__).parent.parent

# No telemetry or cloud look-up, and no accelerator except under `make accelerator`.
OFFLINE = {
    "JAX_PLATFORMS": os.environ.get("JAXFEED_TEST_PLATFORMS", "cpu"),
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_ACCESS_KEY_ID": "test",
    "AWS_SECRET_ACCESS_KEY": "test",
    "AWS_REGION": "us-east-1",
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    "NO_GCE_CHECK": "true",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_DATASETS_OFFLINE": "1",
}


def numbered(count, first=0):
    return [{"id": number} for number in range(first, first + count)]


def documents(lengths, first=1):
    """No two tokens are alike, and none is 0."""
    ends = first + np.cumsum(lengths)
    pairs = zip(ends, lengths, strict=True)
    return [{"tokens": np.arange(end - length, end, dtype=np.int32)} for end, length in pairs]


def feed(data, batch_size, **options):
    """A feed of the whole global batch, unless `host` says otherwise."""
    return jf.Feed(data, batch_size, **{"host": (0, 1), **options})


def take(feed, steps):
    """The next batches, across epoch ends."""
    return list(itertools.islice(itertools.chain.from_iterable(itertools.repeat(feed)), steps))


def joined(batches):
    return {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}


def real(batches, field="id"):
    """A field's values in all rows that are not filler."""
    rows = joined(list(batches))
    return rows[field][rows.get("_mask", slice(None))].tolist()


def on_hosts(data, batch_size, hosts, steps, state=None, **options):
    """The global batches that these hosts make together, and their one state afterwards."""
    parts, states = [], []
    for host in range(hosts):
        with jf.Feed(data, batch_size, host=(host, hosts), **options) as one:
            if state:
                one.set_state(state)
            parts.append(take(one, steps))
            states.append(one.get_state())
    assert all(each == states[0] for each in states)
    return [joined(step) for step in zip(*parts, strict=True)], states[0]


def assert_same(found, expected, where="value"):
    """Equal at every depth. Arrays on both sides must have one dtype too."""
    if isinstance(expected, dict):
        assert isinstance(found, dict) and found.keys() == expected.keys(), where
        for name in expected:
            assert_same(found[name], expected[name], f"{where}[{name!r}]")
    elif isinstance(expected, list | tuple):
        assert len(found) == len(expected), where
        for at, (one, other) in enumerate(zip(found, expected, strict=True)):
            assert_same(one, other, f"{where}[{at}]")
    elif isinstance(expected, np.ndarray | np.generic):
        np.testing.assert_array_equal(found, expected, err_msg=where, strict=True)
    else:
        assert found == expected or (found != found and expected != expected), where
        assert isinstance(found, str) == isinstance(expected, str), where


def shards_of(data):
    return sorted(pathlib.Path(str(data)).glob("*.array_record"))


def flip(path, offset):
    content = bytearray(path.read_bytes())
    content[offset] ^= 1
    path.write_bytes(content)


def script(folder, source):
    path = folder / "script.py"
    path.write_text(textwrap.dedent(source))
    return path


def python(*arguments, check=True, timeout=240, **options):
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=timeout, **options)
    assert not check or done.returncode == 0, done.stderr[-4000:]
    return done


def hosts(count, *command, devices=1, **options):
    """Runs a script as real `jax.distributed` processes, and gives what they print."""
    with tempfile.TemporaryFile("a+") as log:
        with launch(command, count, devices, stdout=log, stderr=log, **options) as processes:
            failed = wait(processes)
        log.seek(0)
        printed = log.read()
    assert not failed, printed[-4000:]
    return printed


def wait_for(condition, seconds=20):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)
    return result


def descriptors():
    return len(os.listdir("/dev/fd"))


class Counting:
    """A source that notes which records are read."""

    def __init__(self, length):
        self.length, self.read = length, []

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        self.read.append(index)
        return {"id": index}
