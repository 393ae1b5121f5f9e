"""From files to the raw table."""
