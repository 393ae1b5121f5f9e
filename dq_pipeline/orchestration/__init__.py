"""A project's Dagster definitions."""
