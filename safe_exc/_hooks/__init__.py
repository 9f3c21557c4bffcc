"""Hooks on other libraries: which exist (`registry`), how to make one (`patch`), what to send."""
