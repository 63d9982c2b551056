"""Each special path on its best realistic case, switched on and off."""
