"""Bytes on disks, in buckets and on web servers. Nothing here knows of records."""
