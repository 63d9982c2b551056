"""The grower serves more than forests."""

import numpy as np
from sklearn.ensemble import HistGradientBoostingRegressor

from gputrees.backend import Job, run_job
from gputrees.data.binning import bin_table
from gputrees.model.forest import FACTS, Forest
from gputrees.training.bagging import plan_sampling
from gputrees.training.fitting import Data, new_task
from gputrees.training.grower import Hooks, grow_trees
from tests.models import noisy_table, regressor


def test_a_booster_of_31_leaves_needs_no_other_grower(device):
    X, y = noisy_table(3000, 4, 0, levels=100)
    n_rounds, shape = 8, regressor("DecisionTree", max_leaf_nodes=31, min_samples_leaf=20)

    def boost(backend):
        values, targets = backend.upload(X), backend.upload(y)
        table = bin_table(backend, values, 255)
        rows = plan_sampling(backend, 0, len(X), 0, None)
        scores = backend.xp.full(len(X), y.mean())
        for number in range(n_rounds):
            data = Data(values, np.zeros(4, int), (targets - scores)[:, None], (0,), None)
            task = new_task(backend, table, data, shape._design(data), rows)
            trees = grow_trees(backend, task, range(number, number + 1), Hooks())
            tree = Forest(trees, np.zeros(1, FACTS), 4, (0,))
            assert tree.n_leaves().tolist() == [31]
            scores += 0.1 * tree.predict(backend, values, hard_vote=False)[:, 0]
        return backend.download(scores)

    scores = run_job(Job(device, None, 0, None), boost)
    peer = HistGradientBoostingRegressor(max_iter=n_rounds).fit(X, y)
    np.testing.assert_allclose(scores, peer.predict(X), atol=1e-6)
