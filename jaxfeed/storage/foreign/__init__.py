"""Files that other tools wrote and that are read in place: TFDS folders and plain ArrayRecord."""
