"""Final values, quarantine, the row balance and the gate."""
