"""The level loop and its decisions."""
