"""What holds records: stored splits, foreign files and Python objects."""
