"""Runs MaxText's own trainer on a jaxfeed mix. Its checkpoints restore on any number of hosts.

It takes MaxText's arguments, with a jaxfeed config in place of each list of files:

    python maxtext.py dataset_type=grain max_target_length=64 run_name=... \\
        grain_train_files=configs/maxtext.yaml grain_eval_files=configs/evaluate.yaml

Keep the global batch size when the hosts change. `make maxtext` shows that with a tiny model.
MaxText's ramp-up of the batch size buffers rows outside the feed, so it is refused.
"""

import os
import sys

import numpy as np

import jaxfeed as jf


def with_maxtext_names(batch):
    """For NumPy and JAX arrays. MaxText takes a loss wherever `targets_segmentation` is not 0.

    Filler rows have no loss already, and `_mask` is left out, as MaxText takes only matrices.
    """
    return {
        "inputs": batch["tokens"],
        "inputs_position": batch["positions"],
        "inputs_segmentation": batch["segment_ids"],
        "targets": batch["targets"],
        "targets_position": batch["positions"],
        "targets_segmentation": batch["segment_ids"] * batch["loss_mask"].astype(np.int32),
    }


class Batches:
    """The iterator that MaxText expects."""

    def __init__(self, feed, length):
        self.feed = feed
        # Checked here, since MaxText's loop takes any error for the end of the data.
        found = with_maxtext_names(feed.batch_at(0))["inputs"].shape[1]
        if found != length:
            raise ValueError(f"The rows have {found} tokens, but max_target_length is {length}.")
        self._batches = iter(feed)

    def __iter__(self):
        return self

    def __next__(self):
        return with_maxtext_names(next(self._batches))

    def reset(self):
        """Called before each evaluation. One that stops early then sees the same rows each time."""
        self.feed.seek(0)
        self._batches = iter(self.feed)


def create_data_iterators(config, mesh):
    from maxtext.utils.sharding import get_input_data_sharding

    if config.dataset_type != "grain" or config.enable_rampup_batch_size:
        raise ValueError("Pass dataset_type=grain, and leave enable_rampup_batch_size off.")
    training = jf.Feed.from_config(
        config.grain_train_files,
        batch_size=config.global_batch_size_to_load,
        repeat=True,
        sharding=get_input_data_sharding(config, mesh),
    )
    if config.eval_interval <= 0:
        return Batches(training, config.max_target_length), None
    evaluation = jf.Feed.from_config(
        config.grain_eval_files,
        batch_size=config.global_batch_size_to_load_eval,
        sharding=get_input_data_sharding(config, mesh, config.logical_axis_rules_for_eval),
    )
    return tuple(Batches(feed, config.max_target_length) for feed in (training, evaluation))


def main():
    # Otherwise this file would be imported in place of the package.
    here = os.path.dirname(os.path.realpath(__file__))
    sys.path[:] = [folder for folder in sys.path if os.path.realpath(folder) != here]
    from absl import app
    from maxtext.common import grain_utility
    from maxtext.input_pipeline import input_pipeline_interface
    from maxtext.trainers.pre_train import train

    input_pipeline_interface.create_data_iterator = create_data_iterators
    # MaxText's own state has a file for each host. Orbax saves a feed as it is, in one.
    grain_utility.for_save = lambda batches, expansion: batches.feed
    grain_utility.for_restore = lambda manager, step, batches, expansion: batches.feed
    app.run(train.main)


if __name__ == "__main__":
    main()
