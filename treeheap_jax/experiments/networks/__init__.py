"""The experiments on networks, `sentence` and `translation`, and the engine that runs both."""
