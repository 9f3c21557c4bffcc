"""Exceptions as records: `capture` takes a live exception apart, and `restore` builds one."""
