"""The Keras layers from which the networks are assembled.

Activations are `[rows * tokens, width]` throughout, so that a dense layer is one plain matrix
product. A `TokenContext` goes with them and says which tokens are present.
"""
