"""The sampler and the loader for Grain's own interfaces."""
