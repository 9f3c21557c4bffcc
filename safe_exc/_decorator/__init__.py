"""``entrypoint``, which guards worker code, and ``sanitize``, whose copy it raises."""
