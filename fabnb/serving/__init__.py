"""A saved model in daily use: scoring, the log, status and versions."""
