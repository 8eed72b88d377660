import json
import time

import numpy as np
import orbax.checkpoint as ocp
import pytest
from orbax.checkpoint import v1

import jaxfeed as jf
from tests import helpers
from tests.helpers import assert_same, documents, feed, take

JOB = """
    import sys
    import jax
    import numpy as np
    import orbax.checkpoint as ocp
    from jax.experimental.multihost_utils import process_allgather
    from jax.sharding import Mesh, NamedSharding, PartitionSpec as P
    from orbax.checkpoint import v1
    import jaxfeed as jf

    path, out, action = sys.argv[1:]
    stored, mesh = jf.load(path), Mesh(jax.devices(), ("data",))
    long = stored.filter(lambda row: len(row["tokens"]) > 3)
    data = jf.mix({"a": long.pack(16), "b": stored.pack(32, mode="whole").map(
        lambda row: {name: values[:16] for name, values in row.items()})}, {"a": 3, "b": 1})

    def fresh():
        return jf.Feed(data, 6, shuffle=True, sharding=NamedSharding(mesh, P("data")))

    def run(feed, name):
        batches = [process_allgather(b, tiled=True) for _, b in zip(range(40), feed)]
        if jax.process_index() == 0:
            np.save(f"{out}/{name}.npy", [list(batch.values()) for batch in batches])

    state = {"w": jax.jit(lambda: np.arange(6.0), out_shardings=NamedSharding(mesh, P("data")))()}
    if action == "save":
        feed = fresh()
        [None for _ in zip(range(25), feed)]
        with v1.training.Checkpointer(f"{out}/new") as new:
            new.save_checkpointables_async(1, {"state": state, "feed": feed})
        with ocp.CheckpointManager(f"{out}/old") as old:
            old.save(1, args=ocp.args.Composite(
                state=ocp.args.StandardSave(state), feed=jf.checkpoint.Save(feed)))
            run(feed, "unbroken")
    else:
        for written in ("new", "old"):
            with v1.training.Checkpointer(f"{out}/{written}") as new:
                found = new.load_checkpointables(1, {"state": state, "feed": (feed := fresh())})
            assert found["state"]["w"].sum() == 15
            run(feed, f"v1-{written}")
            with ocp.CheckpointManager(f"{out}/{written}") as old:
                old.restore(1, args=ocp.args.Composite(feed=jf.checkpoint.Restore(feed := fresh())))
            run(feed, f"manager-{written}")
"""


def save(api, folder, items, meanwhile=lambda: None):
    if api == "v1":
        with v1.training.Checkpointer(folder) as checkpointer:
            checkpointer.save_checkpointables_async(0, items)
            meanwhile()
    else:
        with ocp.CheckpointManager(folder) as manager:
            manager.save(
                0, args=ocp.args.Composite(**{n: jf.checkpoint.Save(f) for n, f in items.items()})
            )
            meanwhile()


def restore(api, folder, target):
    if api == "v1":
        with v1.training.Checkpointer(folder) as checkpointer:
            checkpointer.load_checkpointables(0, {"feed": target})
    else:
        with ocp.CheckpointManager(folder) as manager:
            manager.restore(0, args=ocp.args.Composite(feed=jf.checkpoint.Restore(target)))


@pytest.fixture(params=["v1", "manager"])
def api(request):
    return request.param


def test_a_filtered_packed_mix_saved_on_2_real_hosts_goes_on_on_3(store, tmp_path):
    data, job = store(documents(np.arange(60) % 23 + 1)), helpers.script(tmp_path, JOB)
    helpers.hosts(2, job, f"{data}/..", tmp_path, "save")
    helpers.hosts(3, job, f"{data}/..", tmp_path, "restore")
    runs = [np.load(path) for path in tmp_path.glob("*.npy")]
    assert_same(runs, [np.load(tmp_path / "unbroken.npy")] * 5)
    for written in ("new", "old"):
        assert [path.name for path in tmp_path.glob(f"{written}/1/feed/*.json")] == ["state.json"]


@pytest.mark.parametrize("reader", ["v1", "manager"])
def test_an_async_save_holds_the_state_at_the_call(hundred, tmp_path, api, reader, caplog):
    batches, restored = feed(hundred, 4, shuffle=True, prefetch=8), feed(hundred, 4, shuffle=True)
    take(batches, 5)
    time.sleep(0.1)  # the queues fill
    save(api, tmp_path, {"feed": batches}, lambda: take(batches, 3))
    restore(reader, tmp_path, restored)
    assert_same(take(restored, 1), [batches.batch_at(5)])
    assert "No handler found" not in caplog.text


def test_a_manager_without_arguments_restores_the_state_under_either_handler_name(
    hundred, tmp_path, api
):
    save(api, tmp_path, {"feed": (batches := feed(hundred, 4))})
    path = tmp_path / "0/_CHECKPOINT_METADATA"
    metadata = json.loads(path.read_text())
    for name in (metadata["item_handlers"]["feed"], "jaxfeed.checkpoint"):
        path.write_text(json.dumps(metadata | {"item_handlers": {"feed": name}}))
        with ocp.CheckpointManager(tmp_path) as manager:
            assert manager.restore(0)["feed"] == batches.get_state()


def test_a_new_process_restores_into_the_fourth_epoch(hundred, tmp_path):
    batches = feed(hundred, 10, shuffle=True)
    take(batches, 34)
    (tmp_path / "state.json").write_text(json.dumps(batches.get_state()))
    source = f"""
        import json, jaxfeed as jf
        feed = jf.Feed(jf.load("{hundred}/.."), 10, shuffle=True, host=(0, 1))
        feed.set_state(json.load(open("{tmp_path}/state.json")))
        print([int(n) for _ in range(3) for batch in feed for n in batch["id"]])
    """
    found = json.loads(helpers.python(helpers.script(tmp_path, source)).stdout)
    assert found == helpers.real(take(batches, 26))


def test_the_state_of_a_mix_is_the_same_on_every_host_and_goes_through_orbax(store, tmp_path, api):
    sources = {
        name: store(documents([300] * 20, first)).pack(128)
        for name, first in (("a", 1), ("b", 9000))
    }
    workers = 8 if api == "v1" else 0
    _, state = helpers.on_hosts(jf.mix(sources), 8, 4, 3, shuffle=True, workers=workers)
    assert state["step"] == 3
    saved = feed(jf.mix(sources), 8, shuffle=True)
    saved.set_state(state)
    save(api, tmp_path, {"feed": saved})
    changed = feed(jf.mix(sources, {"a": 1, "b": 0}), 8, shuffle=True, on_change="continue")
    restore(api, tmp_path, changed)
    alone = feed(jf.mix({"a": sources["a"]}), 4, shuffle=True)
    assert helpers.real(take(changed, 2), "tokens") == helpers.real(take(alone, 7)[3:], "tokens")


def test_a_checkpoint_without_the_feed_is_an_error(hundred, tmp_path, api):
    save(api, tmp_path, {"other": feed(hundred, 4)})
    with pytest.raises(Exception, match="feed"):
        restore(api, tmp_path, feed(hundred, 4))


def test_a_mismatch_reaches_the_user(hundred, tmp_path, api, caplog):
    save(api, tmp_path, {"feed": feed(hundred, 4, seed=1)})
    with pytest.raises(Exception) as caught:
        restore(api, tmp_path, feed(hundred, 4, seed=2))
    chain = [caught.value]
    while chain[-1].__cause__:
        chain.append(chain[-1].__cause__)
    assert any(isinstance(error, jf.StateMismatchError) for error in chain)
    assert "seed was 1 and is now 2" in caplog.text
