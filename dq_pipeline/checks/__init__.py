"""The catalog of checks, and how they are planned and evaluated."""
