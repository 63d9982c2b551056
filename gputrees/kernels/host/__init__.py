"""Compiled code and threads that run on the host, whichever backend grows the trees."""
