"""Ways to see what a model learnt."""

from gputrees.explain.text import to_text

__all__ = ["to_text"]
