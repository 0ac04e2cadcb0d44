"""The statistics that watch a process and its model, with a target or without."""
