import pytest

from tests.storage.bucket_server import BucketServer


@pytest.fixture
def bucket(monkeypatch):
    """What s3://bucket and gs://bucket lead to."""
    with BucketServer() as server:
        monkeypatch.setenv("AWS_ENDPOINT_URL", server.url)
        monkeypatch.setenv("STORAGE_EMULATOR_HOST", server.url)
        yield server
