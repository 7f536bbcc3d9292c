"""Users' files as tables. What could be misread is refused, with the flag that settles it."""
