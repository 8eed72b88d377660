"""Trains on 2 hosts, kills the job, resumes on 3, and compares with a run that never stopped.

Then it resumes once more with twice the context, and counts how often each token comes.
"""

import pathlib
import shutil
import subprocess
import sys
import tempfile
import time

from count_tokens import count_tokens
from launch_local import launch, wait
from prepare_stdlib import prepare

STEPS, SAVE_EVERY = 240, 60
LENGTH, BATCH_SIZE, LONGER_STEPS = 64, 24, 20


def train(folder, name, hosts, kill=False, steps=STEPS, length=LENGTH):
    """Gives (loss, batch checksum) by step."""
    checkpoints, log = folder / name, {}
    script = pathlib.Path(__file__).with_name("train_lm.py")
    command = [script, "--data", folder, "--checkpoints", checkpoints]
    command += ["--steps", steps, "--save-every", SAVE_EVERY, "--batch-size", BATCH_SIZE]
    command += ["--length", length, "--unit", 2 * LENGTH, "--on-change", "continue"]
    with (
        tempfile.TemporaryFile("w+") as errors,
        launch(command, hosts, stdout=subprocess.PIPE, stderr=errors, text=True) as processes,
    ):
        for line in processes[0].stdout:
            if line.startswith("step "):
                _, step, _, loss, _, batch = line.split()
                log[int(step)] = float(loss), batch
                if (
                    kill
                    and int(step) >= SAVE_EVERY + 20
                    and (checkpoints / str(SAVE_EVERY)).exists()
                ):
                    return log  # leaving `launch` sends SIGKILL
        if wait(processes):
            errors.seek(0)
            sys.exit(f"Training failed:\n{errors.read()[-4000:]}")
    return log


def main():
    started = time.monotonic()
    with tempfile.TemporaryDirectory() as temporary:
        folder = pathlib.Path(temporary)
        print("1. Converting Python's standard library.")
        prepare(folder)
        print("2. Training on 2 hosts.")
        killed = train(folder, "run", hosts=2, kill=True)
        shutil.copytree(folder / f"run/{SAVE_EVERY}", folder / f"longer/{SAVE_EVERY}")
        print(f"3. Killed the job at step {max(killed)}. Resuming on 3 hosts.")
        resumed = train(folder, "run", hosts=3)
        print(f"4. It went on from step {min(resumed)}. Training on 1 host, without a break.")
        unbroken = train(folder, "unbroken", hosts=1)
        print(f"5. Resuming at step {SAVE_EVERY} again, on 3 hosts, with rows of {2 * LENGTH}.\n")
        longer = train(folder, "longer", 3, steps=SAVE_EVERY + LONGER_STEPS, length=2 * LENGTH)
        trained = {
            step: batch for step, (_, batch) in (killed | longer).items() if step <= max(longer)
        }
        counts = count_tokens(folder, trained, SAVE_EVERY, LENGTH, BATCH_SIZE)

    runs = {"2 hosts, killed": killed, "3 hosts, resumed": resumed, "1 host, unbroken": unbroken}
    print("step", *(f"{name:>18}" for name in runs), sep="  ")
    print("    ", *["    loss  batch   "] * len(runs), sep="  ")
    for step in sorted({*range(0, STEPS, 20), min(resumed) - 1, min(resumed), STEPS - 1}):
        cells = ["{:.4f}  {}".format(*log[step]) if step in log else "" for log in runs.values()]
        bar = "#" * round(4 * unbroken[step][0])
        print(f"{step:4}", *(f"{cell:>18}" for cell in cells), bar, sep="  ")

    pairs = [(log[step], unbroken[step]) for log in (killed, resumed) for step in log]
    if min(resumed) == 0 or {*killed, *resumed} != set(unbroken):
        sys.exit("The job did not go on from its checkpoint.")
    if any(ours[1] != theirs[1] for ours, theirs in pairs):
        sys.exit("The batches differ from those of the unbroken run.")
    gap = max(abs(ours[0] - theirs[0]) for ours, theirs in pairs)
    if gap > 0.05:
        sys.exit(f"The loss differs from the unbroken run's by {gap:.4f}.")
    print(f"\nAll {STEPS} batches equal those of the unbroken run.")
    print(f"The loss differs by at most {gap:.4f}, from the order of floating-point sums.")
    print(
        f"\nWith rows of {2 * LENGTH} from step {SAVE_EVERY} on, to the end of each source's pass:"
    )
    for name, times in counts.items():
        lost, repeated = (times == 0).sum(), (times > 1).sum()
        print(f"  {name}: {len(times):,} tokens, {lost} lost, {repeated} repeated")
    if any((times != 1).any() for times in counts.values()):
        sys.exit("Not every token came once.")
    print(f"This took {time.monotonic() - started:.0f} s.")


if __name__ == "__main__":
    main()
