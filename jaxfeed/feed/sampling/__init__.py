"""Which rows each step has, and the state that says so."""
