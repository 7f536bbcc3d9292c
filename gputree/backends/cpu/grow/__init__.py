"""Growing trees. Each stage declares the scratch space that a thread needs for it."""
