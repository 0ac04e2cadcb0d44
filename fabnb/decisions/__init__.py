"""Metrics, the champion, its decisions and the saved model."""
