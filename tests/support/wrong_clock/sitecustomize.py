"""Loaded into a daemon: makes its time of day wrong by the number of seconds in the file $CLOCK_OFFSET."""

import os
import time
from pathlib import Path

OFFSET, real_time = Path(os.environ["CLOCK_OFFSET"]), time.time
time.time = lambda: real_time() + float(OFFSET.read_text() or 0)
