"""The repairs that need no model."""
