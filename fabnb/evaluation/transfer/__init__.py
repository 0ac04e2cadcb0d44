"""Whether a model from another domain helps, and how many measurements it saves."""
