"""The statistics behind the chapter on causes and settings."""
