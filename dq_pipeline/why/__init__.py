"""Where a check's failures, or a measure's change, are concentrated."""
