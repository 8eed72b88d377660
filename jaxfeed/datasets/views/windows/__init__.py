"""Windows over episodes and time series."""
