"""What keeps a model and its feed at one step, on real `jax.distributed` processes."""

import json
import sys
import types

import jax
import pytest

import jaxfeed as jf
from jaxfeed.support import coordination
from tests import helpers
from tests.helpers import feed, numbered

PRELUDE = """
    import json, os, signal, sys
    import jax
    import numpy as np
    import orbax.checkpoint as ocp
    from jax.experimental.multihost_utils import process_allgather, sync_global_devices
    from jax.sharding import Mesh, NamedSharding, PartitionSpec as P
    import jaxfeed as jf
    from jaxfeed.support import coordination

    path, out, action = sys.argv[1:]
    mesh, me = Mesh(np.reshape(jax.devices(), (-1, 1)), ("replica", "model")), jax.process_index()
    parts = jf.load(path).split({"a": 0.5, "b": 0.5}, by="id")

    def new_feed(**options):
        data = jf.mix(parts).map(lambda row: row | {"pid": os.getpid()})
        return jf.Feed(data, 6, shuffle=True, sharding=NamedSharding(mesh, P("replica")), **options)

    def replicated(number):
        return jax.device_put(np.int32(number), NamedSharding(mesh, P()))

    def report(name, feed, step):
        ids = process_allgather(feed.batch_at(feed.step)["id"], tiled=True).tolist()
        with open(f"{out}/{name}-{me}.json", "w") as file:
            json.dump([int(step), feed.step, feed.weights, ids], file)
"""

EMERGENCY = """
    from absl import flags
    from orbax.checkpoint.experimental.emergency import checkpoint_manager as emergency

    flags.FLAGS.mark_as_parsed()  # as under absl.app, which that manager expects
    ocp.multihost.initialize_runtime_to_distributed_ids()
    ocp.multihost.initialize_distributed_to_device_ids()

    def tree(step, feed):
        return {"step": replicated(step), "feed": jf.checkpoint.to_array(feed, mesh)}

    def manager():
        os.makedirs(f"{out}/local-{me}", exist_ok=True)
        abstract = jax.tree.map(ocp.utils.to_shape_dtype_struct, tree(0, new_feed()))
        options = emergency.CheckpointManagerOptions(
            local=emergency.LocalCheckpointOptions(save_interval_steps=2),
            persistent=emergency.PersistentCheckpointOptions(save_interval_steps=4),
        )
        return emergency.CheckpointManager(
            f"{out}/local-{me}", f"{out}/persistent", mesh, abstract, options=options
        )

    feed, saving = new_feed(), manager()
    for step, batch in zip(range(1, 7), feed):
        if step == 5:
            feed.set_weights({"a": 1, "b": 4})
            feed.skip(3)
        saving.save(step, args=ocp.args.Composite(state=ocp.args.PyTreeSave(tree(step, feed))))
    saving.close()
    report("saved", feed, 6)
    feed, restoring = new_feed(), manager()
    state = restoring.restore(restoring.latest_step())["state"]
    jf.checkpoint.from_array(feed, state["feed"])
    report("restored", feed, state["step"])
    assert coordination.is_connected()  # fails if JAX moves its client
    sync_global_devices("end")
"""

SIGTERM = """
    from orbax.checkpoint import v1

    policy = v1.training.save_decision_policies.PreemptionCheckpointingPolicy()
    with new_feed(workers="auto" if action == "restore" else 1) as feed:
        with v1.training.Checkpointer(f"{out}/run", save_decision_policy=policy) as checkpointer:
            if action == "restore":
                items = {"state": {"step": replicated(0)}, "feed": feed}
                found = checkpointer.load_checkpointables(None, items)
                report("restored", feed, found["state"]["step"])
            for batch in feed if action == "save" else ():
                sync_global_devices("step")
                if feed.step == 3:
                    feed.set_weights({"a": 1, "b": 4})
                    feed.skip(3)
                    for pid in (int(batch["pid"].addressable_data(0)[0]), os.getpid()):
                        os.kill(pid, signal.SIGTERM)
                items = {"state": {"step": replicated(feed.step)}, "feed": feed}
                if checkpointer.save_checkpointables(feed.step, items):
                    report("saved", feed, feed.step)
                    break
    sync_global_devices("end")
"""


def run(hosts, job, data, folder, action=""):
    helpers.hosts(hosts, helpers.script(folder, PRELUDE + job), f"{data}/..", folder, action)


def reports(folder):
    return [json.loads(path.read_text()) for path in sorted(folder.glob("*.json"))]


def test_an_emergency_checkpoint_restores_both_at_the_latest_local_step(hundred, tmp_path):
    pytest.importorskip("orbax.checkpoint", "0.12", reason="older ones cannot do this on CPUs")
    run(2, EMERGENCY, hundred, tmp_path)
    found = reports(tmp_path)
    assert found == [[6, 6, {"a": 0.2, "b": 0.8}, found[0][3]]] * 4
    assert "6" not in [path.name for path in (tmp_path / "persistent").iterdir()]


def test_an_item_that_the_emergency_manager_would_not_restore_is_refused(hundred, tmp_path):
    import orbax.checkpoint as ocp
    from orbax.checkpoint.experimental.emergency import checkpoint_manager as emergency

    mesh, state = jax.sharding.Mesh(jax.devices(), "replica"), {"w": jax.numpy.zeros(2)}
    manager = emergency.CheckpointManager(tmp_path / "local", tmp_path / "far", mesh, state)
    items = {"state": ocp.args.PyTreeSave(state), "feed": jf.checkpoint.Save(feed(hundred, 4))}
    with pytest.raises(jf.InputError, match="would not restore this feed.*to_array"):
        manager.save(0, args=ocp.args.Composite(**items))


def test_an_array_that_is_too_small_or_holds_no_state_is_refused(hundred):
    batches, mesh = feed(hundred, 4), jax.sharding.Mesh(jax.devices(), "data")
    with pytest.raises(jf.InputError, match="larger size"):
        jf.checkpoint.to_array(batches, mesh, size=16)
    with pytest.raises(jf.StateMismatchError, match="holds no feed state"):
        jf.checkpoint.from_array(batches, jax.numpy.zeros(16, "int32"))


def test_sigterm_to_the_whole_job_ends_in_a_save_that_other_hosts_restore(store, tmp_path):
    data = store(numbered(100))
    run(2, SIGTERM, data, tmp_path, "save")
    run(1, SIGTERM, data, tmp_path, "restore")
    found = reports(tmp_path)
    step = found[0][0]
    assert step >= 3 and found == [[step, step, {"a": 0.2, "b": 0.8}, found[0][3]]] * 3


def test_a_warning_says_so_if_jax_moves_its_coordination_client(monkeypatch, caplog):
    assert not coordination.is_connected() and not caplog.text
    monkeypatch.setattr(jax.distributed, "is_initialized", lambda: True)
    monkeypatch.setitem(sys.modules, "jax._src.distributed", types.ModuleType("moved"))
    assert not coordination.is_connected() and not coordination.is_connected()
    assert caplog.text.count("Hosts do not compare their feeds") == 1
