"""Say why an object will not travel, and how a copy differs from its original."""
