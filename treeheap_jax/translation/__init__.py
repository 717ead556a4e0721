"""Translation: an encoder and a decoder on the sentence model, and their rival."""
