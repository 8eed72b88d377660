"""Small tools that know nothing of datasets: option checks, hashing, progress and pools."""
