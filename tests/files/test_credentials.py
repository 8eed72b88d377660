"""Where keys, regions and endpoints come from. All files and servers are the tests' own."""

import datetime
import json
import os
import re
import time

import pytest

import jaxfeed as jf
from jaxfeed.files.remote import aws, clients
from jaxfeed.files.stores import open_store
from tests.helpers import numbered

KEYS = "aws_access_key_id={}\naws_secret_access_key=test\n"


@pytest.fixture
def home(bucket, tmp_path, monkeypatch):
    """An empty ~/.aws, and no keys or region in the environment."""
    for name in ("ACCESS_KEY_ID", "SECRET_ACCESS_KEY", "REGION"):
        monkeypatch.delenv(f"AWS_{name}")
    for name in ("CONFIG_FILE", "SHARED_CREDENTIALS_FILE"):
        monkeypatch.delenv(f"AWS_{name}", raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("BOTO_CONFIG", str(tmp_path / "absent"))
    assert os.environ["AWS_EC2_METADATA_DISABLED"] == "true"
    (tmp_path / ".aws").mkdir()
    bucket.objects["a"] = b"1"
    return tmp_path / ".aws"


def signer(request):
    """The key and the region."""
    return re.search(r"Credential=([^/]+)/\d+/([^/]+)/", request.headers["Authorization"]).groups()


def issue(path, key, seconds):
    """What a `credential_process` of `cat path` will give."""
    expiry = datetime.datetime.now(datetime.UTC) + datetime.timedelta(seconds=seconds)
    keys = {"AccessKeyId": key, "SecretAccessKey": "test", "SessionToken": "test"}
    path.write_text(json.dumps({"Version": 1, **keys, "Expiration": expiry.isoformat()}))


@pytest.mark.parametrize(
    "endpoint",
    ["endpoint_url={}", "services=mine\n[services mine]\ns3 =\n  endpoint_url = {}"],
    ids=["profile", "services"],
)
def test_the_default_profile_gives_keys_region_and_endpoint(bucket, home, monkeypatch, endpoint):
    config = f"[default]\nregion=eu-north-1\n{KEYS.format('mine')}{endpoint.format(bucket.url)}\n"
    (home / "config").write_text(config)
    monkeypatch.delenv("AWS_ENDPOINT_URL")
    assert aws.store_options(os.environ)["endpoint"] == bucket.url  # before anything is sent
    assert list(jf.convert(numbered(3), "s3://bucket/data", workers=0)) == numbered(3)
    assert set(map(signer, bucket.requests)) == {("mine", "eu-north-1")}


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({}, ("first", "eu-north-1")),
        ({"ACCESS_KEY_ID": "", "SECRET_ACCESS_KEY": ""}, ("first", "eu-north-1")),
        ({"PROFILE": "work"}, ("second", "ap-south-1")),
        ({"REGION": "us-west-2"}, ("first", "us-west-2")),
        ({"DEFAULT_REGION": "us-west-1", "SKIP_SIGNATURE": "false"}, ("first", "us-west-1")),
        ({"ACCESS_KEY_ID": "third", "SECRET_ACCESS_KEY": "test"}, ("third", "eu-north-1")),
        ({"ACCESS_KEY_ID": "k", "SECRET_ACCESS_KEY": "s", "PROFILE": "gone"}, ("k", "us-east-1")),
    ],
)
def test_variables_win_over_profiles(bucket, home, monkeypatch, variables, expected):
    (home / "credentials").write_text(
        f"[default]\n{KEYS.format('first')}[work]\n{KEYS.format('second')}"
    )
    (home / "config").write_text(
        f"[default]\nregion=eu-north-1\nendpoint_url={bucket.url}/not-this\n"
        "[profile work]\nregion=ap-south-1\n"
    )
    for name, value in variables.items():
        monkeypatch.setenv(f"AWS_{name}", value)
    assert open_store("s3://bucket").read("a") == b"1"
    assert signer(bucket.requests[-1]) == expected


@pytest.mark.parametrize(
    ("config", "profile", "words"),
    [
        ("", None, "no AWS credentials.*AWS_SKIP_SIGNATURE"),
        ("", "gone", r"profile \(gone\) could not be found"),
        ("region", None, "Unable to parse config file"),
        ("[default]\naws_access_key_id=half", None, "aws_secret_access_key"),
    ],
)
def test_missing_or_broken_credentials_are_named(bucket, home, monkeypatch, config, profile, words):
    (home / "config").write_text(config)
    if profile:
        monkeypatch.setenv("AWS_PROFILE", profile)
    with pytest.raises(jf.StorageError, match=words):
        jf.load("s3://bucket/data")
    assert not bucket.requests


def test_keys_are_renewed_before_they_expire(bucket, home):
    (home / "config").write_text(f"[default]\ncredential_process=cat {home}/keys\n")
    issue(home / "keys", "old", 3600)
    credentials = aws.store_options(os.environ)["credential_provider"]
    asked_again_in = credentials()["expires_at"].timestamp() - 300 - time.time()
    assert asked_again_in <= 60

    issue(home / "keys", "old", 9)
    store = open_store("s3://bucket")
    store.read("a")
    issue(home / "keys", "new", 3600)
    time.sleep(1.2)  # keys with under 10 s left are reused for 1 s
    store.read("a")
    assert [signer(bucket.requests[at])[0] for at in (0, -1)] == ["old", "new"]


def test_a_renewal_that_fails_once_is_tried_again(bucket, home):
    (home / "process").write_text(f"test -e {home}/ran && cat {home}/keys || ! touch {home}/ran")
    (home / "config").write_text(f"[default]\ncredential_process=sh {home}/process\n")
    issue(home / "keys", "mine", 3600)
    assert open_store("s3://bucket").read("a") == b"1"


def test_a_file_of_keys_is_read_again_when_the_store_says_that_they_have_expired(
    bucket, home, monkeypatch
):
    monkeypatch.setenv("JAXFEED_RETRY_SECONDS", "0.5")
    (home / "credentials").write_text(f"[default]\n{KEYS.format('old')}")
    bucket.before = lambda request: (400, "ExpiredToken") if "old" in signer(request) else None
    store = open_store("s3://bucket")
    with pytest.raises(jf.StorageError, match="credentials have expired"):
        store.read("a")
    (home / "credentials").write_text(f"[default]\n{KEYS.format('new')}")
    assert store.read("a") == b"1"


def test_a_containers_role_is_used(bucket, home, monkeypatch):
    keys = {"AccessKeyId": "role", "SecretAccessKey": "test", "Token": "test"}
    bucket.objects["keys"] = json.dumps({**keys, "Expiration": "2100-01-01T00:00:00Z"}).encode()
    monkeypatch.setenv("AWS_CONTAINER_CREDENTIALS_FULL_URI", f"{bucket.url}/bucket/keys")
    assert open_store("s3://bucket").read("a") == b"1"
    assert signer(bucket.requests[-1])[0] == "role"


def test_an_endpoint_that_is_no_url_is_an_error(bucket, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", bucket.url.removeprefix("http://"))
    with pytest.raises(jf.StorageError, match="must begin with https://"):
        open_store("s3://bucket").read("a")


def test_a_public_bucket_needs_no_keys(bucket, home, monkeypatch):
    monkeypatch.setenv("AWS_SKIP_SIGNATURE", "true")
    assert open_store("s3://bucket").read("a") == b"1"
    assert "Authorization" not in bucket.requests[-1].headers


@pytest.mark.parametrize(
    ("scheme", "variable", "value", "header"),
    [
        ("s3", "AWS_REQUEST_PAYER", "requester", "x-amz-request-payer"),
        ("gs", "JAXFEED_GCS_USER_PROJECT", "my-project", "x-goog-user-project"),
    ],
)
def test_the_requester_can_pay(bucket, monkeypatch, scheme, variable, value, header):
    monkeypatch.setenv(variable, value)
    assert list(jf.convert(numbered(3), f"{scheme}://bucket/data", workers=0)) == numbered(3)
    assert {seen.headers[header] for seen in bucket.requests} == {value}


def test_a_google_file_of_a_kind_that_obstore_cannot_use_is_named(bucket, tmp_path, monkeypatch):
    (tmp_path / "keys.json").write_text('{"type": "external_account"}')
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(tmp_path / "keys.json"))
    monkeypatch.setenv("GOOGLE_BASE_URL", bucket.url)
    monkeypatch.delenv("STORAGE_EMULATOR_HOST")
    with pytest.raises(jf.StorageError, match="external_account.*service_account"):
        clients.Endpoint(clients.Address.of("gs", "bucket")).client()  # which sends nothing
