"""Turns token ids into what models count and score: splits, vocabularies, pair counts and events."""
