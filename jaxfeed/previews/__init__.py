"""Shows rows as a model gets them: in a notebook, as a PNG or in a terminal."""
