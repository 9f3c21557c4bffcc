"""The JSON form: plain data that is safe to read from a sender you do not trust."""
