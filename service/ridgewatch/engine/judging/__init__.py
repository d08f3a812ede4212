"""Scores rows against what is known, and weighs the scores against their noise."""
