"""Models that fit on a study, predict on it and save without pickle."""
