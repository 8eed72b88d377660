"""Files in buckets and on web servers, and their local cache."""
