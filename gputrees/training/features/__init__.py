"""What the targets say, before any tree grows, about how each feature should be searched."""
