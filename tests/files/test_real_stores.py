"""What stores and servers really do: replace files, ask for waits, and hide missing keys."""

import email.utils
import time

import numpy as np
import pytest

import jaxfeed as jf
from jaxfeed.files.remote import retries
from jaxfeed.files.stores import open_store
from tests import bucket_server
from tests.helpers import feed, joined, take


class Clock:
    """Stands in for `time` in the retries, so that their pauses take none."""

    def __init__(self):
        self.slept = 0.0

    def monotonic(self):
        return time.monotonic() + self.slept

    def time(self):
        return time.time() + self.slept

    def sleep(self, seconds):
        self.slept += seconds


@pytest.fixture
def clock(monkeypatch, no_copies):
    clock = Clock()
    for module in ("retries", "clients"):
        monkeypatch.setattr(f"jaxfeed.files.remote.{module}.time", clock)
    return clock


def root_of(bucket, scheme):
    return f"{bucket.url}/bucket" if scheme == "http" else f"{scheme}://bucket"


def send_headers(monkeypatch, **headers):
    """The server sends these in place of its ETag and date; None leaves one out."""
    send = bucket_server.Request.send_header

    def changed(request, name, value):
        if (value := headers.get(name.replace("-", "_"), value)) is not None:
            send(request, name, value() if callable(value) else value)

    monkeypatch.setattr(bucket_server.Request, "send_header", changed)


def tokens(value):
    return np.full(100_000, value, "uint16").tobytes()


def token_feed(url, **cache):
    return feed(jf.load_tokens(url, dtype="uint16", **cache).pack(1000), 10, threads=0, prefetch=0)


@pytest.mark.parametrize("scheme", ["s3", "http"])
def test_a_file_that_is_replaced_in_a_run_is_an_error_and_is_not_cached(
    bucket, monkeypatch, tmp_path, scheme
):
    send_headers(monkeypatch, ETag=lambda: f'"{hash(bucket.objects["t.bin"])}"')
    bucket.objects["t.bin"], url = tokens(1), f"{root_of(bucket, scheme)}/t.bin"
    batches = token_feed(url, cache_dir=tmp_path)
    take(batches, 1)
    bucket.objects["t.bin"] = tokens(2)
    with pytest.raises(jf.StorageError, match="t.bin has been replaced"):
        list(batches)
    bucket.objects["t.bin"] = tokens(1)
    assert (joined(list(token_feed(url, cache_dir=tmp_path)))["tokens"] == 1).all()


def test_nothing_stale_is_read_where_a_server_names_no_version(bucket, monkeypatch, tmp_path):
    send_headers(monkeypatch, ETag=None, Last_Modified=None)
    content = np.ones(100_000, "uint16")
    for value in (1, 2):
        content[1000] = value  # between the samples of the fingerprint
        bucket.objects["t.bin"] = content.tobytes()
        batches = token_feed(f"{bucket.url}/bucket/t.bin", cache_dir=tmp_path)
        assert batches.batch_at(0)["tokens"][1, 0] == value


@pytest.mark.parametrize("scheme", ["s3", "http"])
@pytest.mark.parametrize("as_date", [False, True])
def test_retry_after_is_honoured(bucket, clock, scheme, as_date):
    wait = email.utils.formatdate(time.time() + 100, usegmt=True) if as_date else "100"
    bucket.objects["a"] = b"content"
    bucket.before = lambda request: clock.slept < 60 and (429, None, {"Retry-After": wait})
    assert open_store(root_of(bucket, scheme)).read("a") == b"content"
    assert len(bucket.requests) == 3 and 60 < clock.slept < 101  # the second only asks how long


def test_a_wait_beyond_the_limit_is_an_error_at_once(bucket, clock):
    bucket.before = lambda request: (503, None, {"Retry-After": "3600"})
    with pytest.raises(jf.StorageError, match="wait of 3600 s.*JAXFEED_RETRY_SECONDS"):
        open_store("s3://bucket").read("a")
    assert clock.slept < 1


@pytest.mark.parametrize("fault", [(503, "SlowDown"), "drop"])
def test_an_outage_of_two_minutes_is_outlasted(bucket, clock, fault):
    bucket.objects["a"], store = b"content", open_store("s3://bucket")
    store.read("a")
    bucket.before = lambda request: clock.slept < 120 and fault
    assert store.read("a") == b"content"


def test_an_address_that_never_answers_is_given_up_sooner(bucket, clock):
    bucket.before = lambda request: "drop"
    with pytest.raises(jf.StorageError, match="kept failing"):
        open_store("s3://bucket").read("a")
    assert clock.slept < 30


@pytest.mark.parametrize("scheme", ["s3", "http"])
def test_tokens_open_where_a_missing_index_is_denied(bucket, scheme):
    bucket.objects["train.bin"] = tokens(1)
    bucket.before = lambda request: request.key != "train.bin" and (403, "AccessDenied")
    assert len(jf.load_tokens(f"{root_of(bucket, scheme)}/train.bin", dtype="uint16")) == 1
    with pytest.raises(retries.AccessDenied):
        jf.load_tokens(f"{root_of(bucket, scheme)}/other.bin", dtype="uint16")


def test_an_index_that_is_there_and_denied_is_not_passed_over(bucket):
    bucket.objects |= {"train.bin": tokens(1), "train.idx": b""}
    bucket.before = lambda request: request.key == "train.idx" and (403, "AccessDenied")
    with pytest.raises(jf.StorageError, match="train.idx is there, but access"):
        jf.load_tokens("s3://bucket/train.bin", dtype="uint16")


def test_a_key_with_two_slashes_is_named_at_once(bucket, no_copies):
    bucket.objects["data//0.csv"] = b"a\n1\n"
    with pytest.raises(jf.StorageError, match='a key there has "//".*"data//"'):
        open_store("s3://bucket/data").list()
    assert len(bucket.requests) == 1
