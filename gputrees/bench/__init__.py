"""Timing the backends beside other libraries, and reporting it. `gputrees bench` runs this."""
