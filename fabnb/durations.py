"""Times are kept in seconds throughout. These are the longer units, in seconds."""

HOUR = 3600
DAY = 24 * HOUR
