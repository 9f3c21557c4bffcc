"""Small helpers that know nothing about how a failure travels."""
