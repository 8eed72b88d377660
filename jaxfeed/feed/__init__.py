"""The feed: from a step to the rows of one host, and from there onto its devices."""
