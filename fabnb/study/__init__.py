"""From a study to the inputs of a model."""
