"""Stores that fail now and then, stall, or are slow."""

import itertools
import threading
import time

import numpy as np
import pytest

import jaxfeed as jf
from jaxfeed.files.remote import hedging
from jaxfeed.files.remote import store as remote
from jaxfeed.files.stores import open_store
from tests.bucket_server import faults
from tests.helpers import assert_same, feed, numbered, wait_for

MISLEADING = "redirect 400 bad 404 not 403 forb 416 not support/status: 403,/<Code>AccessDenied<"


def large_rows(megabytes):
    rng = np.random.default_rng(0)
    return [{"data": rng.bytes(1 << 20)} for _ in range(megabytes)]


def parts_sent(bucket):
    return sorted(seen.part for seen in bucket.requests if seen.part)


@pytest.mark.parametrize("scheme", ["s3", "gs", "http"])
def test_a_passing_fault_is_retried_whatever_words_the_path_holds(bucket, scheme):
    bucket.objects[f"{MISLEADING}/a"] = b"content"
    root = f"{bucket.url}/bucket" if scheme == "http" else f"{scheme}://bucket"
    bucket.before = faults((503, "ServiceUnavailable"), "drop")
    assert bytes(open_store(f"{root}/{MISLEADING}").read_range("a", 1, 3)) == b"ont"
    assert not bucket.before.left


@pytest.mark.parametrize(
    "answer", [(400, "RequestTimeout"), (400, "ExpiredToken"), (409, "OperationAborted"), (408,)]
)
def test_every_kind_of_request_is_retried(bucket, answer):
    store = open_store("s3://bucket/data")
    requests = [
        (lambda: store.write("a", b"1"), None),
        (lambda: store.write("b", b"2", exclusive=True), None),
        (lambda: store.read("b"), b"2"),
        (lambda: store.delete("b"), None),
        (lambda: [entry.name for entry in store.list()[0]], ["a"]),
    ]
    for request, expected in requests:
        bucket.before = faults(answer)
        assert request() == expected and not bucket.before.left


@pytest.mark.parametrize(("scheme", "answer"), [("s3", (400, "ExpiredToken")), ("gs", (401,))])
def test_a_refusal_that_cannot_name_its_cause_is_tried_with_new_credentials(bucket, scheme, answer):
    bucket.objects["a"], bucket.before = b"1", faults(answer)
    assert open_store(f"{scheme}://bucket").stat("a").size == 1


@pytest.mark.parametrize(
    ("answer", "words"),
    [
        ((403, "AccessDenied"), "access is denied"),
        ((400, "InvalidArgument"), "400 Bad Request"),
        ((400, "AuthorizationHeaderMalformed"), "AWS_REGION"),
        ((301, "PermanentRedirect"), "AWS_REGION"),
        ((405, "MethodNotAllowed"), "405"),
        ((501, "NotImplemented"), "501"),
    ],
)
def test_a_lasting_refusal_is_not_retried_whatever_words_the_path_holds(
    bucket, no_copies, answer, words
):
    store = open_store("s3://bucket/503 timeout/status: 503,/<Code>RequestTimeout</Code>")
    bucket.before = lambda request: answer
    for request in (lambda: store.read("a"), store.list, lambda: store.write("a", b"")):
        with pytest.raises(jf.StorageError, match=words):
            request()
    assert len(bucket.requests) == 3


def test_what_no_retry_can_mend_is_named(bucket, no_copies):
    bucket.before = faults((404, "NoSuchBucket"), (200,), (400, "\x1b[2J"))
    with pytest.raises(jf.StorageError, match="Cannot write s3://bucket/a.*NoSuchBucket"):
        open_store("s3://bucket").write("a", b"1")
    with pytest.raises(jf.StorageError, match="does not answer range requests"):
        open_store(bucket.url).read_range("a", 0, 1)
    with pytest.raises(jf.StorageError, match="400") as raised:
        open_store(bucket.url).read("a")
    assert str(raised.value).isprintable()
    with pytest.raises(jf.StorageError, match="empty path segment"):
        open_store("s3://bucket/a//b").read("c")
    assert len(bucket.requests) == 3


@pytest.mark.parametrize("scheme", ["s3", "gs"])
def test_a_part_that_meets_a_503_is_sent_again_alone(bucket, scheme):
    bucket.before = faults((503, "SlowDown"), on=lambda request: request.part == 2)
    rows = large_rows(6)
    assert list(jf.convert(rows, f"{scheme}://bucket/data", workers=0)) == rows
    assert parts_sent(bucket) == [1, 2, 2]


def test_an_upload_that_has_outlasted_the_retry_time_is_still_retried(bucket, monkeypatch):
    monkeypatch.setenv("JAXFEED_RETRY_SECONDS", "0.5")
    answers = faults((400, "RequestTimeout"), on=lambda request: request.part == 2)

    def slow(request):
        if request.part == 2 and answers.left:
            time.sleep(0.6)
        return answers(request)

    bucket.before, data = slow, bytes(range(256)) * (24 << 10)
    open_store("s3://bucket").write("a", data)
    assert bucket.objects == {"a": data} and not answers.left
    assert not bucket.uploads, "the parts of the first attempt would be billed for ever"


def test_a_part_that_moves_steadily_may_take_longer_than_a_stall(bucket, monkeypatch):
    monkeypatch.setenv("JAXFEED_RETRY_SECONDS", "2")  # so 1 s of silence is a stall

    def trickle(request):
        while request.part == 1 and len(request.body) < request.length:
            request.body += request.rfile.read(min(400_000, request.length - len(request.body)))
            time.sleep(0.1)

    bucket.before, data = trickle, bytes(6 << 20)
    open_store("s3://bucket").write("a", data)
    assert bucket.objects == {"a": data} and parts_sent(bucket) == [1, 2]


def test_an_upload_that_is_never_answered_is_an_error(bucket, monkeypatch):
    monkeypatch.setenv("JAXFEED_RETRY_SECONDS", "0.5")
    bucket.after = lambda request: bucket.closed.wait() and "drop"
    with pytest.raises(jf.StorageError, match="does not answer"):
        open_store("s3://bucket").write("a", b"1")


def test_an_upload_whose_last_answer_is_lost_finishes(bucket):
    def completes(request):
        return request.command == "POST" and "uploadId" in request.query

    bucket.after, data = faults((500, "InternalError"), on=completes), bytes(6 << 20)
    open_store("s3://bucket").write("a", data)
    assert bucket.objects == {"a": data} and not bucket.after.left


@pytest.mark.parametrize(("scheme", "answer"), [("s3", (500, "InternalError")), ("gs", "drop")])
def test_a_claim_that_lands_unanswered_does_not_lock_its_own_conversion_out(bucket, scheme, answer):
    def claims(request):
        return request.command == "PUT" and request.key.endswith("run.json")

    bucket.after = faults(answer, on=claims)
    assert list(jf.convert(numbered(3), f"{scheme}://bucket/data", workers=0)) == numbered(3)
    assert not bucket.after.left


def test_a_rivals_claim_is_never_taken_for_ones_own(bucket):
    store = open_store("s3://bucket")
    bucket.objects["claim"], bucket.before = b"theirs", faults((500, "InternalError"))
    for data in (b"ours", b"theirs"):  # after a failure, and with none
        with pytest.raises(FileExistsError):
            store.write("claim", data, exclusive=True)
    assert bucket.objects == {"claim": b"theirs"}


@pytest.mark.parametrize("cached", [False, True])
def test_a_slow_request_is_sent_again(bucket, store, monkeypatch, tmp_path, cached):
    """With no retries, only a second copy can end the wait for a request that is held."""
    rows = [{"id": number, "data": bytes(40_000)} for number in range(64)]
    jf.convert(rows, "s3://bucket/data", workers=0)
    monkeypatch.setenv("JAXFEED_RETRY_SECONDS", "0")
    monkeypatch.setattr("jaxfeed.files.remote.clients.TimeLimits.stall_seconds", 100)
    numbers, held = itertools.count(), []

    def hold_one(request):
        if request.key.endswith(".array_record") and next(numbers) == 24:
            held.append(request.headers["Range"])
            return bucket.closed.wait() and "drop"

    bucket.before = hold_one
    data = jf.load("s3://bucket/data", cache_dir=tmp_path if cached else None)
    options = {"shuffle": True, "threads": 0}
    assert_same(list(feed(data, 4, **options)), list(feed(store(rows), 4, **options)))
    assert [seen.headers["Range"] for seen in bucket.requests].count(*held) >= 2


def test_the_threads_of_requests_end_soon_after_them(bucket, no_copies):
    bucket.objects["a"], before = bytes(8), set(threading.enumerate())
    ranges = [remote.ByteRange("a", start, 1) for start in range(8)]
    assert len(dict(open_store("s3://bucket").read_ranges(ranges, 8))) == 8
    wait_for(lambda: "jaxfeed-request" not in {t.name for t in set(threading.enumerate()) - before})


def test_a_store_that_is_slow_as_a_whole_gets_few_copies(bucket, monkeypatch):
    bucket.objects["a"], enough = bytes(range(32)), threading.Event()

    def hold_all(request):
        if len(bucket.requests) >= 32 + 8 * 2:
            threading.Timer(0.1, enough.set).start()
        enough.wait()

    def no_copies_after_the_wait(self, size_class):
        return 1000 if enough.is_set() else 0

    monkeypatch.setattr(hedging.Latencies, "patience", no_copies_after_the_wait)
    bucket.before, ranges = hold_all, [remote.ByteRange("a", start, 1) for start in range(32)]
    found = dict(open_store("s3://bucket").read_ranges(ranges, 32))
    assert [bytes(found[start])[0] for start in range(32)] == list(range(32))
    assert len(bucket.requests) == 32 + 8 * 2
