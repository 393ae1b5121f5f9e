"""The fills stage: models' values for open cells, and the last-resort defaults."""
