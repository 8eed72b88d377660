"""Converting: from any input to a stored dataset."""
