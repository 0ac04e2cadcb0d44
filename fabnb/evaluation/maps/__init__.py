"""Where on the wafer results differ, and what moves them there."""
