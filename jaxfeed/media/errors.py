"""The error of the decoders."""


class DecodeError(ValueError):
    """An image or audio file is damaged, of an unknown format, or over a limit."""
