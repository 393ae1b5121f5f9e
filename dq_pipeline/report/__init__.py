"""What people read: the HTML report, charts, CI results and the story of a row."""
