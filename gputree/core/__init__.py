"""What growth and the back ends both need: records, formulas, hashes and threads."""
