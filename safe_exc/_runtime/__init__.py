"""What changes the process: ``sanitize``, ``install``, ``entrypoint``, and the hooks they apply."""
