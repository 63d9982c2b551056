"""The tests. Settings that libraries read as they are imported are made here."""

import os

# Idle threads of the peers and of BLAS would spin, on the cores that other tests need.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
