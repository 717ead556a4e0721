"""Turns scores into measures and intervals, and compares them with a rival or a reference."""
