"""Models for other programs. They route every row as `predict` does, or the export says that it cannot."""
