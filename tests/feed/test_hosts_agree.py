"""Real `jax.distributed` processes whose feeds differ. One job runs many cases, to start once."""

import json
import re

import jaxfeed as jf
from tests import helpers

PRELUDE = """
    import json, logging, os, sys, time
    import jax
    import orbax.checkpoint as ocp
    from jax.experimental.multihost_utils import assert_equal, sync_global_devices
    from jax.sharding import Mesh, NamedSharding, PartitionSpec as P
    from orbax.checkpoint import v1
    import jaxfeed as jf
    from jaxfeed.feed.runtime import agreement

    path, out = sys.argv[1:]
    me, results = jax.process_index(), {}
    odd = int(me == 1)
    agreement._TIE_WAIT_SECONDS = agreement.SAVE_WAIT_SECONDS = 120  # for a busy machine
    agreement.STOP_WAIT_SECONDS = 60
    data = jf.load(path, version=1)
    everywhere = NamedSharding(Mesh(jax.devices(), ("data",)), P("data"))

    def feed(data=data, size=6, **options):
        return jf.Feed(data, size, **{"shuffle": True, "sharding": everywhere} | options)

    def report():
        with open(f"{out}/{me}.json", "w") as file:
            json.dump(results, file)
        sync_global_devices("end")
"""

BATCHES = """
    def attempt(name, batches):
        '''As in training, the hosts meet after each batch. They go on meeting after an error.'''
        results[name], iterator = None, iter(batches)
        for step in range(6):
            try:
                next(iterator)
            except jf.StateMismatchError as error:
                results[name] = str(error)
            sync_global_devices(name)
            if step == 0:  # however busy the machine is, the comparison then has had its turn
                watch = batches._cursor._watch
                if watch and "silent" not in name:
                    watch._pollers[-1].thread.join(60)

    def mix(weight):
        return jf.mix({"a": data, "b": data[::2]}, {"a": 1, "b": weight})

    def train(batches):
        '''A host that stops early would leave the others in the next step's collective.'''
        time.sleep(0.3 * odd)
        try:
            for _ in batches:
                sync_global_devices("step")
                time.sleep(0.02 * me)
        except jf.StateMismatchError as error:
            results["training"] = str(error)
        assert_equal(batches.step)

    train(feed(seed=odd, repeat=True))
    attempt("same", feed())
    attempt("seed", feed(seed=odd))
    attempt("filter", feed(data.filter(lambda row: row["id"] != 5 + odd)))
    attempt("weights", feed(mix(1 + odd)))
    attempt("append", feed(jf.load(path, version=1 + odd)))
    attempt("batch size", feed(size=6 + 6 * odd))
    attempt("turned off", feed(seed=odd, check_hosts=False))
    attempt("explicit hosts", feed(seed=odd, sharding=None, host=(me, 3)))
    own_device = jax.sharding.SingleDeviceSharding(jax.local_devices()[0])
    attempt("local devices", feed(seed=odd, sharding=own_device))
    attempt("no matter", feed(shuffle=False, seed=odd, threads=odd, prefetch=1 + odd, repeat=True))

    if me == 0:  # neither takes a number from the feeds that follow
        feed(seed=7).batch_at(0)
        next(iter(feed(sharding=None, seed=8)))
    if me < 2:
        two = NamedSharding(Mesh(jax.devices()[:2], ("data",)), P("data"))
        next(iter(feed(sharding=two, seed=9)))
    first, second = feed(mix(1), on_change="continue"), feed(mix(2), on_change="continue")
    attempt("made in another order", second)
    attempt("after feeds of only some hosts", first)
    if me == 0:
        first.set_state(first.get_state())
    attempt("silent: a restore on one host", first)
    first.set_state(first.get_state())
    attempt("a restore on all hosts", first)
    first.set_state((second if odd else first).get_state())
    attempt("another checkpoint", first)
    first.set_state(second.get_state())
    attempt("the right checkpoint", first)
    first.set_weights({"a": 2, "b": 3})
    first.skip(2)
    attempt("the same changes", first)
    first.set_weights({"a": 2, "b": 3 + odd})
    attempt("other weights at run time", first)
    second.skip(1 + odd)
    attempt("another skip", second)
    if me == 0:
        assert len(list(feed(seed=10))) == 17  # and the others stay silent, up to the exit
    report()
"""

SAVES = """
    def save(api, folder, item, **hosts):
        if api == "v1":
            with v1.Context(multiprocessing_options=v1.options.MultiprocessingOptions(**hosts)):
                with v1.training.Checkpointer(folder) as checkpointer:
                    checkpointer.save_checkpointables(1, {"feed": item})
        elif api == "v1 functions":
            with v1.Context(multiprocessing_options=v1.options.MultiprocessingOptions(**hosts)):
                v1.save_checkpointables(f"{folder}/1", {"feed": item})
        else:
            options = ocp.CheckpointManagerOptions(
                create=False,
                enable_async_checkpointing=api == "manager",
                multiprocessing_options=ocp.options.MultiprocessingOptions(**hosts),
            )
            with ocp.CheckpointManager(folder, options=options) as manager:
                manager.save(1, args=ocp.args.Composite(feed=jf.checkpoint.Save(item)))

    def attempt(api, name, item, folder="", **hosts):
        folder, errors = f"{out}/{api}/{name}{folder}", []
        os.makedirs(folder, exist_ok=True)
        try:
            save(api, folder, item, **hosts)
        except Exception as error:
            while error:
                errors += [str(error)] * isinstance(error, jf.StateMismatchError)
                error = error.__cause__
            if not errors:
                raise
        results[f"{api}: {name}"] = errors[0] if errors else None

    def ahead(batches):
        for _ in zip(range(2 + odd), iterator := iter(batches)):
            pass
        return iterator

    for api in ("v1", "v1 functions", "manager", "blocking manager"):
        attempt(api, "same", feed())
        attempt(api, "seed", feed(seed=odd))
        attempt(api, "step", ahead(feed()))
        attempt(api, "no sharding", feed(seed=odd, sharding=None))
        attempt(api, "loader", ahead(jf.Sampler(data, 6).data_loader()))
        attempt(api, "turned off", feed(seed=odd, check_hosts=False))
        attempt(api, "explicit hosts", feed(seed=odd, sharding=None, host=(me, 2)))
        attempt(api, "primary 1", feed(), primary_host=1)
        if api != "v1 functions":  # they refuse paths that differ
            attempt(api, "per host", feed(), f"/{me}", primary_host=None)
            attempt(api, "per host, step", ahead(feed()), f"/{me}", primary_host=None)
    agreement.SAVE_WAIT_SECONDS = 0.3
    attempt("v1", "silent", feed(check_hosts=not odd))
    sync_global_devices("before the subset")
    if odd:
        for api in ("v1", "manager"):
            attempt(api, "subset", feed(), primary_host=1, active_processes={1})
    report()
"""


def run(hosts, job, folder):
    jf.convert(helpers.numbered(100), folder / "data")
    jf.convert(helpers.numbered(1), folder / "data", mode="append")
    helpers.hosts(hosts, helpers.script(folder, PRELUDE + job), folder / "data", folder)
    return [json.loads((folder / f"{host}.json").read_text()) for host in range(hosts)]


def test_every_host_is_told_which_one_differs_and_in_what(tmp_path):
    differences = {
        "seed": "seed: 1 on host 1, but 0 on host 0",
        "training": "seed: 1 on host 1",
        "filter": "the data: 99 rows .a subset of 100 rows, fingerprint",
        "weights": "the weights: {'a': 0.333333333, 'b': 0.666666667}",
        "append": "the data: 101 rows .* on host 1, but 100 rows",
        "batch size": "batch_size: 12 on host 1, but 6 on host 0",
        "another checkpoint": "the step after the restore: 6 on host 1",
        "other weights at run time": "the weights: {'a': 0.333333333, 'b': 0.666666667}",
        "another skip": "the skipped batches: 2 ",
    }
    for results in run(3, BATCHES, tmp_path):
        assert {name for name, error in results.items() if error} == set(differences)
        for name, words in differences.items():
            assert re.match(f"Host 1 differs from host 0 in .*{words}", results[name]), name
            assert "Feed(check_hosts=False)" in results[name]


def test_a_checkpoint_commits_with_its_state_exactly_if_the_hosts_agree(tmp_path):
    folder, results_by_host = tmp_path, run(2, SAVES, tmp_path)
    differences = {
        "seed": "seed: 1 on host 1, but 0 on host 0",
        "no sharding": "seed: 1 on host 1",
        "step": "the step: 3 on host 1, but 2 on host 0",
        "per host, step": "the step: 3 on host 1",
        "loader": "the step: 3 on host 1",
    }
    for host, results in enumerate(results_by_host):
        for case, error in results.items():
            api, name = case.split(": ")
            step = folder / api / name / (str(host) if "per host" in name else "") / "1"
            if name in differences:
                assert differences[name] in (error or "") and not step.exists(), case
            else:
                assert error is None, case
                assert json.loads((step / "feed/state.json").read_text())["step"] == 0, case
    assert "manager: subset" in results_by_host[1]
