"""From the rows of a step to one host's batch. This is all that threads and workers run."""
