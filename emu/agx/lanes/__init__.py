"""The state of a dispatch, and the two emitters that work on its 32 lanes at once."""
