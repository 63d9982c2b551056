"""The `run` script, its options and the counters."""

import json

ORDER = """
import cupy as cp
from numba import cuda

@cuda.jit(cache=True)
def order(counter, out):
    out[cuda.atomic.add(counter, 0, 1)] = cuda.grid(1)

out = cp.empty(640, cp.int32)
order[10, 64](cp.zeros(1, cp.int32), out)
print(out.tolist(), len(order.stats.cache_hits), cuda.get_current_device().MULTIPROCESSOR_COUNT, sep=";")
"""

PROFILE = """
import json, math, cupy as cp, numpy as np, softgpu
from numba import cuda

@cuda.jit
def copy(a, b):
    b[cuda.grid(1)] = a[cuda.grid(1)]

@cuda.jit
def strided(a, b):
    b[cuda.grid(1)] = a[cuda.grid(1) * 8]

@cuda.jit
def one_lane(a, b):
    for i in range(a.size):
        if i % 32 == cuda.laneid:
            b[cuda.laneid] += math.exp(a[i])

a, b = cp.asarray(np.zeros(1024, np.float32)), cp.zeros(128, cp.float32)
for kernel in (copy, strided, one_lane):
    kernel[2, 64](a, b)
int(b[b > 0].sum())
print(json.dumps(softgpu.counters()))
"""

DEVICES = """
import cupy as cp, pytest, softgpu
from numba import cuda

@cuda.jit
def touch(a):
    a[0] = 1

assert cp.cuda.runtime.getDeviceCount() == len(cuda.gpus) == 2
first = cp.zeros(1)
touch[1, 1](first)
with cp.cuda.Device(1):
    second = cp.asarray(first)
    assert second.device.id == cuda.get_current_device().id == 1
    touch[1, 1](second)
    pytest.raises(softgpu.KernelFault, touch[1, 1], first)
    pytest.raises(ValueError, lambda: first + second)
    pytest.raises(cp.cuda.memory.OutOfMemoryError, cp.zeros, 2**18)
assert cuda.get_current_device().id == 0
"""


def test_seed_cache_and_sms(run_script):
    runs = [("--seed", "1"), ("--seed=1", "--sms", "7"), ("--seed", "2")]
    first, again, other = (run_script(ORDER, *options).stdout.strip().split(";") for options in runs)
    assert first[0] == again[0] != other[0]
    assert sorted(json.loads(first[0])) == list(range(640))
    assert (first[1], again[1], again[2]) == ("0", "1", "7")


def test_profile(run_script):
    done = run_script(PROFILE, "--profile")
    counters = json.loads(done.stdout)
    copy, strided, one_lane = (counters["kernels"][f"__main__.{name}"] for name in ("copy", "strided", "one_lane"))
    assert (copy["sectors_loaded"], copy["sectors_stored"], strided["sectors_loaded"]) == (16, 16, 128)
    assert copy["thread_instructions"] == 32 * copy["warp_instructions"]
    assert one_lane["thread_instructions"] < 16 * one_lane["warp_instructions"]
    assert one_lane["sectors_stored"] == 4 * 1024  # one lane of each warp in each iteration
    assert copy["threads"] == 128
    assert copy["registers"] > 0
    assert (counters["h2d_copies"], counters["h2d_bytes"], counters["launches"]) == (1, 4096, 3)
    assert counters["sync_causes"] == {"boolean mask": 1, "int": 1}
    assert "__main__.strided" in done.stderr


def test_several_devices(run_script, monkeypatch):
    monkeypatch.setenv("SOFTGPU_DEVICES", "2")
    monkeypatch.setenv("SOFTGPU_MEMORY", "1M")
    run_script(DEVICES)


def test_no_device(run_script, monkeypatch):
    monkeypatch.setenv("SOFTGPU_DEVICES", "0")
    run_script("import cupy, numba.cuda; assert not cupy.is_available() and not numba.cuda.is_available()")


def test_lazy_and_inherited(run_script):
    child = "from numba import cuda; assert cuda.is_available()"
    run_script(
        "import subprocess, sys; assert 'numpy' not in sys.modules\n"
        f"subprocess.run([sys.executable, '-c', {child!r}], check=True)"
    )
