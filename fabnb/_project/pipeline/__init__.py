"""What runs a notebook as a DVC stage."""
