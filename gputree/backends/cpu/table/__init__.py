"""From raw cells to the binned table."""
