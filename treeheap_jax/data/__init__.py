"""From token ids to what models count and score: splits, vocabularies, pair counts and events."""
