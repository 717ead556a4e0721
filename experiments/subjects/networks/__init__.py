"""`sentence` and `translation`: the tree network against its rivals and its controls."""
