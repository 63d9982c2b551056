"""Ways in which tree libraries are known to fail their users, for each estimator and device."""
