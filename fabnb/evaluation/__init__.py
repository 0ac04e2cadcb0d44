"""How good a model is, and the statistics behind each claim in the book."""
