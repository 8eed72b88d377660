"""Trains a tiny MaxText model on 2 hosts, resumes on 3, and compares with an unbroken run on 1."""

import os
import pathlib
import re
import shutil
import sys
import tempfile

from launch_local import launch, wait
from prepare_stdlib import prepare

EXAMPLES = pathlib.Path(__file__).parent
STEPS, STOP, BATCH_SIZE = 20, 10, 12

TINY_MODEL = """
    base_emb_dim=64 base_mlp_dim=128 base_num_decoder_layers=1 base_num_query_heads=2
    base_num_kv_heads=2 head_dim=32 vocab_size=256 max_target_length=64
    max_prefill_predict_length=32 attention=dot_product dtype=float32 learning_rate=3e-3
    enable_dropout=false ici_fsdp_parallelism=1 ici_data_parallelism=-1 sharding_tolerance=1
""".split()
# The launcher has connected the hosts, and nothing may look for a cluster or a cloud.
THIS_MACHINE_ONLY = """
    hardware=cpu skip_jax_distributed_system=true enable_goodput_recording=false
    monitor_goodput=false enable_gcp_goodput_metrics=false enable_tensorboard=false
    jax_cache_dir= log_config=false
""".split()
OFFLINE = {"DECOUPLE_GCLOUD": "TRUE", "NO_GCE_CHECK": "true", "HF_HUB_OFFLINE": "1"}
TRAINING = r"step: (?P<step>\d+),.* total_weights: (?P<targets>\d+).*? loss: (?P<loss>[\d.]+)"
EVALUATION = r"train step (?P<step>\d+), loss=(?P<loss>[\d.]+),.* total_weights=(?P<targets>\d+)"


def train(folder, name, hosts, steps):
    """Gives MaxText's log."""
    options = {
        "run_name": name,
        "base_output_directory": folder,
        "steps": steps,
        "learning_rate_schedule_steps": STEPS,
        "per_device_batch_size": BATCH_SIZE // hosts,
        "eval_per_device_batch_size": BATCH_SIZE // hosts,
        "eval_interval": 5,
        "eval_steps": 3,
        "dataset_type": "grain",
        "grain_train_files": folder / "configs/maxtext.yaml",
        "grain_eval_files": folder / "configs/evaluate.yaml",
    }
    command = [EXAMPLES / "maxtext.py", *TINY_MODEL, *THIS_MACHINE_ONLY]
    command += [f"{key}={value}" for key, value in options.items()]
    with (
        tempfile.TemporaryFile("a+") as log,
        launch(command, hosts, stdout=log, stderr=log, env=os.environ | OFFLINE) as processes,
    ):
        has_failed = wait(processes)
        log.seek(0)
        printed = log.read()
    if has_failed:
        sys.exit(f"Training failed:\n{printed[-6000:]}")
    return printed


def by_step(log, line):
    """The loss and the number of targets."""
    found = re.finditer(line, log)
    return {int(each["step"]): (float(each["loss"]), int(each["targets"])) for each in found}


def main():
    with tempfile.TemporaryDirectory() as temporary:
        folder = pathlib.Path(temporary)
        shutil.copytree(EXAMPLES.parent / "configs", folder / "configs")
        prepare(folder / "data")
        print(f"Training on 2 hosts up to step {STOP}.", flush=True)
        stopped = train(folder, "run", 2, STOP)
        print("Resuming on 3 hosts.", flush=True)
        resumed = train(folder, "run", 3, STEPS)
        print("Training on 1 host, without a break.", flush=True)
        unbroken = train(folder, "unbroken", 1, STEPS)

    if list(by_step(resumed, TRAINING)) != list(range(STOP, STEPS)):
        sys.exit("The job did not go on from its checkpoint.")
    for title, line in (("Training", TRAINING), ("Evaluation", EVALUATION)):
        ours, theirs = by_step(stopped + resumed, line), by_step(unbroken, line)
        if not ours or ours.keys() != theirs.keys():
            sys.exit(f"{title} ran at steps {list(ours)}, and unbroken at {list(theirs)}.")
        print(f"\n{title}: loss and targets on 2 and then 3 hosts, and on 1")
        for step, (loss, targets) in ours.items():
            print(f"{step:4}  {loss:.3f} {targets:5}    {theirs[step][0]:.3f} {theirs[step][1]:5}")
            if targets != theirs[step][1] or abs(loss - theirs[step][0]) > 2e-3:
                sys.exit("The runs differ.")
    if len({targets for _, targets in by_step(unbroken, EVALUATION).values()}) != 1:
        sys.exit("The evaluations saw different rows.")
    print("\nThe resumed run equals the unbroken one, and each evaluation had the same targets.")


if __name__ == "__main__":
    main()
