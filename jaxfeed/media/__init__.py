"""Decoders and encoders for image and audio files."""
