"""The reference: the algorithm in plain NumPy."""
