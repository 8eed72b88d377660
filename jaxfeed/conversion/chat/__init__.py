"""Conversations to tokens, with a mask of what the assistant says."""
