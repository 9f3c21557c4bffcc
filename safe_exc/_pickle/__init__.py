"""Records in a pickle: inside someone else's (`reducer`), or as a whole message (`sealed`)."""
