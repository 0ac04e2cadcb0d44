"""What notebooks show results with."""
