"""How a scikit-learn estimator of the user's own is saved: as a graph, or else as an archive."""
