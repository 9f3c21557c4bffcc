"""The version, where every layer and the build can read it."""

VERSION = "0.2.0"
