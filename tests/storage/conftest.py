import pytest

from jaxfeed.storage.remote import hedging
from tests.storage.bucket_server import BucketServer


@pytest.fixture
def no_copies(monkeypatch):
    """No copy of a request is sent, however busy the machine, so that requests can be counted."""
    monkeypatch.setattr(hedging.Latencies, "patience", lambda self, size_class: 1000)


@pytest.fixture
def bucket(monkeypatch):
    """What s3://bucket and gs://bucket lead to."""
    with BucketServer() as server:
        monkeypatch.setenv("AWS_ENDPOINT_URL", server.url)
        monkeypatch.setenv("STORAGE_EMULATOR_HOST", server.url)
        yield server
