"""Feeds through Grain's own interfaces: its sampler, loader, iterators and datasets."""
