"""Buckets on a SeaweedFS server on loopback.

Cloud Storage's XML API follows S3's, so the same server stands in for gs://.
"""

import contextlib
import json
import re
import select
import shutil
import socket
import socketserver
import subprocess
import threading

import boto3
import botocore.config
import pytest
from botocore.exceptions import BotoCoreError, ClientError

import jaxfeed as jf
from jaxfeed.cli.main import main
from tests.helpers import assert_same, documents, feed, numbered, wait_for


def free_ports(count):
    with contextlib.ExitStack() as stack:
        sockets = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [each.getsockname()[1] for each in sockets]


@pytest.fixture(scope="module")
def seaweed(tmp_path_factory):
    if not shutil.which("weed"):
        pytest.skip("SeaweedFS is not installed")
    folder, keys = tmp_path_factory.mktemp("seaweed"), {"accessKey": "test", "secretKey": "test"}
    user = {"name": "test", "credentials": [keys], "actions": ["Admin"]}
    anyone = {"name": "anonymous", "actions": ["Read", "Write", "List"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [user, anyone]}))
    ports = free_ports(8)
    command = (
        "weed server -dir=. -ip=127.0.0.1 -ip.bind=127.0.0.1 -master.telemetry=false "
        "-s3 -s3.port={} -s3.port.grpc={} -s3.port.iceberg=0 -s3.config=s3.json "
        "-master.port={} -master.port.grpc={} -master.volumeSizeLimitMB=64 "
        "-volume.port={} -volume.port.grpc={} -volume.max=30 -volume.minFreeSpace=0 "
        "-filer.port={} -filer.port.grpc={} -filer.localSocket=filer.sock -s3.localSocket=s3.sock"
    ).format(*ports)
    impatient = botocore.config.Config(retries={"max_attempts": 0})
    client = boto3.client("s3", endpoint_url=f"http://127.0.0.1:{ports[0]}", config=impatient)

    def is_ready():
        with contextlib.suppress(BotoCoreError, ClientError):
            if not client.list_buckets()["Buckets"]:
                client.create_bucket(Bucket="bucket")
            return client.put_object(Bucket="bucket", Key="ready", Body=bytes(2000))

    with open(folder / "log", "w") as log:
        with subprocess.Popen(command.split(), cwd=folder, stdout=log, stderr=log) as server:
            try:
                wait_for(is_ready, 120)
                yield client, ports[0]
            finally:
                server.kill()


class Relay(socketserver.BaseRequestHandler):
    """Passes requests on without their bearer token, which SeaweedFS would try to check."""

    def handle(self):
        with socket.create_connection(("127.0.0.1", self.server.target)) as onward:
            other = {self.request: onward, onward: self.request}
            with contextlib.suppress(ConnectionError):
                while data := (ready := select.select(list(other), [], [])[0][0]).recv(1 << 20):
                    other[ready].sendall(re.sub(rb"authorization: Bearer *\r\n", b"", data))


@pytest.fixture
def s3(seaweed, monkeypatch):
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Relay) as relay:
        relay.daemon_threads, (client, relay.target) = True, seaweed
        relay.socket.listen(256)
        threading.Thread(target=relay.serve_forever, args=[0.02], daemon=True).start()
        monkeypatch.setenv("AWS_ENDPOINT_URL", client.meta.endpoint_url)
        monkeypatch.setenv("STORAGE_EMULATOR_HOST", f"127.0.0.1:{relay.server_address[1]}")
        yield client
        relay.shutdown()


@pytest.mark.parametrize("scheme", ["s3", "gs"])
def test_convert_append_overwrite_and_feed(s3, store, scheme):
    rows, out = documents([700, 3, 9000] * 20), f"{scheme}://bucket/{scheme}"
    jf.convert(rows[:30], out, shard_records=10)
    remote = jf.convert(rows[30:], out, mode="append")
    with feed(remote.pack(512), 8, shuffle=True, workers=2) as batches:
        assert_same(list(batches), list(feed(store(rows).pack(512), 8, shuffle=True)))
    assert main(["verify", out]) == 0
    assert list(jf.convert(numbered(3), out, mode="overwrite")) == numbered(3)
    assert s3.list_objects_v2(Bucket="bucket", Prefix=f"{scheme}/")["KeyCount"] == 3


def test_inputs_and_foreign_files_in_a_bucket(s3, shared, store):
    names = ["jsonl/gsm8k_test.jsonl", "parquet/c4", "array_record", "audio/librivox"]
    for path in (path for name in names for path in [shared / name, *(shared / name).glob("*")]):
        if path.is_file():
            s3.upload_file(str(path), "bucket", f"in/{path.relative_to(shared)}")
    for number, name in enumerate([*names[:2], "array_record/c4-*", names[3]]):
        for _ in ("converts", "does nothing"):
            found = jf.convert(f"s3://bucket/in/{name}", f"s3://bucket/out-{number}", workers=2)
        assert (found.fingerprint, found.version) == (store(shared / name).fingerprint, 1)
    assert list(jf.load("s3://bucket/in/array_record/c4-*")) == list(
        jf.load(shared / "array_record/c4-*")
    )


def test_a_second_conversion_into_one_prefix_is_refused(s3):
    def rows():
        yield {"id": 0}
        with pytest.raises(jf.InputError, match="unfinished conversion"):
            jf.convert(numbered(5), "s3://bucket/contested", transform_version="other")

    assert list(jf.convert(rows(), "s3://bucket/contested", transform_version="1")) == numbered(1)


def test_a_conversion_that_is_taken_over_stops_and_spoils_nothing(s3):
    def rows():
        yield {"id": 7}
        jf.convert(numbered(5), "s3://bucket/taken")

    with pytest.raises(jf.InputError, match="taken over"):
        jf.convert(rows(), "s3://bucket/taken")
    assert list(jf.load("s3://bucket/taken")) == numbered(5)


def test_wrong_keys_and_missing_data_are_told_apart(s3, monkeypatch):
    with pytest.raises(jf.InputError, match="does not exist"):
        jf.load("s3://bucket/nothing")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    with pytest.raises(jf.StorageError, match="access is denied"):
        jf.load("s3://bucket/nothing")


def test_keys_come_from_a_profile_too(s3, monkeypatch, tmp_path):
    (tmp_path / "keys").write_text(
        "[default]\naws_access_key_id=test\naws_secret_access_key=test\n"
    )
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "keys"))
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    assert len(jf.convert(numbered(3), "s3://bucket/profile")) == 3
