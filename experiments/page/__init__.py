"""The report: finished runs as one HTML page, for a reader who has nothing but that file."""
