"""Disguised missing values: junk that looks like data."""
