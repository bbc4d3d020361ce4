"""A cache that a lab shares, as a zip or at a URL. It is only read, a file at a time, and no copy outlasts a job."""
