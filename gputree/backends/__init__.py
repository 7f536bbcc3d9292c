"""Back ends count, search and move rows. They decide nothing."""
