import os
import pathlib

import hypothesis
import pytest

from tests import helpers
from tests.bucket_server import BucketServer

# Set before any library reads them. Child processes inherit them.
for name in [name for name in os.environ if name.startswith(("AWS_", "GOOGLE_"))]:
    if name != "AWS_CA_BUNDLE":
        del os.environ[name]
os.environ.update(helpers.OFFLINE)
# No test cuts the power, and waiting for the disk would be a sixth of their time.
os.fsync = lambda descriptor: None

hypothesis.settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(hypothesis.HealthCheck),
)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(autouse=True, scope="session")
def _private_cache(tmp_path_factory):
    os.environ.setdefault("HF_HOME", os.path.expanduser("~/.cache/huggingface"))
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def shared():
    """The folder of real public files."""
    folder = os.environ.get("JAXFEED_TEST_DATA")
    if not folder:
        pytest.skip("JAXFEED_TEST_DATA is not set")
    return pathlib.Path(folder)


@pytest.fixture(scope="session")
def store(tmp_path_factory):
    """Converts rows into a new folder."""
    import jaxfeed as jf

    return lambda rows, **options: jf.convert(rows, tmp_path_factory.mktemp("data"), **options)


@pytest.fixture(scope="session")
def hundred(store):
    return store(helpers.numbered(100), shard_records=30)


@pytest.fixture(scope="session")
def gpt2_file():
    import huggingface_hub

    try:
        return huggingface_hub.hf_hub_download("openai-community/gpt2", "tokenizer.json")
    except OSError:
        pytest.skip("the model hub cannot be reached")


@pytest.fixture
def no_copies(monkeypatch):
    """No copy of a request is sent, however busy the machine, so that requests can be counted."""
    from jaxfeed.files.remote import hedging

    monkeypatch.setattr(hedging.Latencies, "patience", lambda self, size_class: 1000)


@pytest.fixture
def bucket(monkeypatch):
    """What s3://bucket and gs://bucket lead to."""
    with BucketServer() as server:
        monkeypatch.setenv("AWS_ENDPOINT_URL", server.url)
        monkeypatch.setenv("STORAGE_EMULATOR_HOST", server.url)
        yield server
