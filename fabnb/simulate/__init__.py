"""Simulators that write ordinary export files and record the truth."""
