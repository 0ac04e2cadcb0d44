"""From export files to a study."""
