"""From raw text to the typed table."""
