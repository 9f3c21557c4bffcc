"""The ways to be switched on: a call of `install`, the `environment`, or a parent process."""
