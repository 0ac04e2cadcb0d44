"""The Keras networks and their training loop: NumPy in, NumPy out."""
