"""From a step's rows to one host's batch. This is all that threads and workers run."""
