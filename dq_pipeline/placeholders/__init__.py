"""Finding junk that looks like data."""
