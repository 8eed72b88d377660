"""Tasks on executors and clusters, where an attempt may die or run beside another."""

import json
import os
import random
from concurrent import futures

import pytest

import jaxfeed as jf
from jaxfeed.cli.main import main
from jaxfeed.conversion.running.receipts import Run
from tests import helpers

COUNT = 3000


@pytest.fixture
def rows(tmp_path):
    lines = (json.dumps({"id": n, "text": "word " * 40}) + "\n" for n in range(COUNT))
    (tmp_path / "rows.jsonl").write_text("".join(lines))
    return tmp_path / "rows.jsonl"


def test_an_executor_gives_the_same_dataset_and_names_a_bad_row(rows, store):
    with futures.ThreadPoolExecutor(3) as executor:
        assert store(rows, engine=executor, shard_size="8KB").fingerprint == store(rows).fingerprint
        with pytest.raises(jf.RecordError, match="line 2001.*ZeroDivisionError"):
            store(rows, engine=executor, transform=lambda row: {"x": 1 / (row["id"] - 2000)})
        with pytest.raises(jf.InputError, match="Give the engine files"):
            store([{"id": 1}], engine=executor)


def test_a_dask_worker_is_killed_in_the_middle_of_a_task(rows, tmp_path):
    pytest.importorskip("distributed")
    source = """
        import os, random, jaxfeed as jf
        from distributed import Client, LocalCluster

        def transform(row):
            if row["id"] == 1300 and not os.path.exists("killed"):
                open("killed", "w").close()
                os.kill(os.getpid(), 9)
            return row | {"noise": "x" * random.randrange(400)}

        if __name__ == "__main__":
            options = dict(host="127.0.0.1", scheduler_port=0, dashboard_address="127.0.0.1:0")
            with LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster:
                with Client(cluster) as client:
                    jf.convert("rows.jsonl", "out", transform=transform, shard_size="16KB",
                               engine=client.get_executor())
    """
    helpers.python(helpers.script(tmp_path, source), cwd=tmp_path)
    assert (tmp_path / "killed").exists() and main(["verify", f"{tmp_path}/out"]) == 0
    assert jf.load(tmp_path / "out").column("id").tolist() == list(range(COUNT))


@pytest.mark.parametrize("seed", range(6))
def test_any_attempts_of_a_task_give_each_row_once(rows, tmp_path, monkeypatch, seed):
    """Each attempt has begun before the others wrote, and their receipts arrive in any order."""
    rng, held, save = random.Random(seed), [], Run.save

    def transform(row):
        return [row | {"noise": "x" * random.randrange(400)}] * random.choice([1, 1, 1, 2])

    class Attempts(futures.Executor):
        def submit(self, function, *arguments):
            with monkeypatch.context() as patch:
                patch.setattr(
                    Run, "save", lambda run, task, chain: held[-1].append((run, task, list(chain)))
                )
                for _ in range(3):
                    held.append([])
                    function(*arguments)
            # One of them may have finished. The others are killed somewhere.
            left = [each[: rng.randint(1, len(each) - (n > 0))] for n, each in enumerate(held[-3:])]
            while left := [each for each in left if each]:
                save(*rng.choice(left).pop(0))
            function(*arguments)
            (done := futures.Future()).set_result(None)
            return done

    data = jf.convert(
        rows, tmp_path / "out", transform=transform, shard_size="64KB", engine=Attempts()
    )
    found = [(row["id"], row["noise"]) for row in data]
    assert [number for number, _ in dict.fromkeys(found)] == list(range(COUNT))


def test_beam_workers_that_cannot_run_fail_the_job(rows, store):
    beam = pytest.importorskip("apache_beam")
    options = beam.options.pipeline_options.PipelineOptions(["--runner=FnApiRunner"])
    marker = str(rows.with_suffix(".calls"))

    def lacks_an_extra(row):
        with open(marker, "a") as calls:
            calls.write(".")
        raise jf.InputError("Install jaxfeed with its [image] extra.")

    with pytest.raises(jf.RecordError, match=r"A worker failed.*\[image\] extra"):
        store(rows, transform=lacks_an_extra, engine=options)
    assert os.path.getsize(marker) == 1
