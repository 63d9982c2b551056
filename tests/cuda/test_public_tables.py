"""Every table in `--data` gives the CPU's forest and booster on CUDA. `--rows` takes a sample."""

import pytest

import gputrees
from benchmarks.cases import read_frame
from gputrees.bench.cases import is_regression
from tests.support.assertions import assert_same_model, outputs_of

pytestmark = [pytest.mark.gpu, pytest.mark.slow]

MODELS = {
    "RandomForest": {"n_estimators": 3},
    "ExtraTrees": {"n_estimators": 2},
    "HistGradientBoosting": {"max_iter": 4},
}


def pytest_generate_tests(metafunc):
    folder = metafunc.config.getoption("--data")
    paths = sorted([*folder.glob("*.parquet"), *folder.glob("*.csv")]) if folder else []
    metafunc.parametrize("path", paths, ids=[path.stem for path in paths])


@pytest.mark.parametrize("kind", MODELS)
def test_a_public_table_gives_the_cpus_model(path, kind, pytestconfig):
    data, rows = read_frame(path), slice(pytestconfig.getoption("--rows"))
    estimator = getattr(gputrees, kind + ("Regressor" if is_regression(data.y) else "Classifier"))
    cpu, gpu = (
        estimator(**MODELS[kind], random_state=0, device=device).fit(data.X[rows], data.y[rows])
        for device in ("cpu", "cuda")
    )

    assert gpu.device_ == "cuda:0"
    assert_same_model(cpu, gpu)
    assert (outputs_of(cpu, data.X_test[rows]) == outputs_of(gpu, data.X_test[rows])).all()
