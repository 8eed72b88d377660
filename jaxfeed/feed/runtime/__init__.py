"""The position of a running feed, its prefetching, its devices and the other hosts."""
