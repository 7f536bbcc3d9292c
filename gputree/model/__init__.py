"""The fitted tree and its file."""
