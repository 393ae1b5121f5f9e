import sys
from pathlib import Path

from dq_pipeline.reference.pages import pages

for name, text in pages().items():
    Path(sys.argv[1], name).write_text(text, "utf-8")
