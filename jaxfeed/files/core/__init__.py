"""What local and remote files have in common."""
