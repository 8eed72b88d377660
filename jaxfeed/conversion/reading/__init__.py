"""What the readers of all input formats share."""
