"""From arrays, frames and files to tables, labels and cut points."""
