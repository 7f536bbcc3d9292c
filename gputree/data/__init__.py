"""From arrays and frames to tables, labels and cut points."""
