"""`evaluate`: scores stored models on new text. `inputs` finds the models and the text, and `run` scores."""
