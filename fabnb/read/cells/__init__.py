"""Turn one column of cells into text, numbers or times. Nothing here knows of files or roles."""
