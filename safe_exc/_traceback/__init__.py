"""Tracebacks as data, and back: call sites, their source lines and locals, and rebuilt frames."""
