"""A user's data: its files, tables, labels, units and images."""
