"""The grower serves more than forests."""

import numpy as np
from sklearn.ensemble import HistGradientBoostingRegressor

from gputrees.backend import Job, run_job
from gputrees.data.binning import bin_table
from gputrees.estimators.parameters import settings_of
from gputrees.training.bagging import plan_sampling
from gputrees.training.grower import grow_forest, new_task
from tests.models import noisy_table, regressor


def test_a_booster_of_31_leaves_needs_no_other_grower(device):
    X, y = noisy_table(3000, 4, 0, levels=100)
    n_rounds, shape = 8, regressor("DecisionTree", max_leaf_nodes=31, min_samples_leaf=20)

    def boost(backend):
        values, targets = backend.upload(X), backend.upload(y)
        table = bin_table(backend, values, 255)
        sampling, weight = plan_sampling(backend, 0, len(X), 0, None)
        settings = settings_of(shape, table, 0, weight, random_cuts=False)
        scores = backend.xp.full(len(X), y.mean())
        for number in range(n_rounds):
            task = new_task(backend, table, targets - scores, sampling, settings)
            tree = grow_forest(backend, task, range(number, number + 1))
            assert tree.n_leaves().tolist() == [31]
            scores += 0.1 * tree.predict(backend, values, hard_vote=False)[:, 0]
        return backend.download(scores)

    scores = run_job(Job(device, None, 0, None), boost)
    peer = HistGradientBoostingRegressor(max_iter=n_rounds).fit(X, y)
    np.testing.assert_allclose(scores, peer.predict(X), atol=1e-6)
