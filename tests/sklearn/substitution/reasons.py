"""Why each of scikit-learn's tests that fails on our classes does. Keys are names of functions."""

# These read scikit-learn's private names, so they are not run.
PRIVATE = {
    "test_categorical_features_mixed_containers": "tree_._n_categories",
    "test_categorical_from_dtype_propagated_to_trees": "_preprocessor",
    "test_categorical_preprocessor_preserves_feature_order": "tree_._n_categories",
    "test_class_weights_forest": "_sample_weight",
    "test_fit_categorical_missing_values": "tree_._n_categories",
    "test_fit_categorical_raw_labels_are_reencoded": "_categorical_encoder",
    "test_forest_multioutput_integral_regression_target": "_generate_unsampled_indices",
    "test_max_samples_geq_one": "_n_samples_bootstrap",
    "test_mse_criterion_object_segfault_smoke_test": "a Cython Criterion object",
    "test_oob_not_computed_twice": "_set_oob_score_and_attributes",
    "test_random_splitter_categorical": "_utils.SPLIT_CATEGORICAL_HASH",
    "test_random_splitter_high_cardinality_categorical": "_utils.SPLIT_CATEGORICAL_HASH",
    "test_validate_y_class_weight": "_validate_y_class_weight",
    # Boosting.
    "test_binning_train_validation_are_separated": "_bin_mapper",
    "test_categorical_different_order_same_model": "_predictors",
    "test_categorical_encoding_strategies": "_predictors",
    "test_check_interaction_cst": "_check_interaction_cst",
    "test_custom_loss": "objects from sklearn._loss",
    "test_dataframe_categorical_results_same_as_ndarray": "_preprocessor",
    "test_early_stopping_with_sample_weights": "_raw_predict",
    "test_max_depth_max_leaf_nodes": "_predictors",
    "test_raw_predict_is_called_with_custom_scorer": "_raw_predict",
    "test_sample_weight_effect": "_raw_predict",
    "test_should_stop": "_should_stop",
    "test_single_node_trees": "_predictors",
    "test_small_trainset": "_get_small_trainset",
}

_NO_TREE = "tree_ refuses splits on categories, which its consumers would misread"
_WORDING = "the same refusal, in other words"
_RELATIVE_TOL = "a regressor's tol is relative, and a loss without noise keeps falling by more"

DIFFERENT = {
    # scikit-learn refuses or ignores something that works here.
    "test_almost_constant_feature": "differences under 1e-7 are split on",
    "test_big_input": "values beyond float32 are accepted",
    "test_categorical_absolute_error_unsupported": "absolute error takes categories",
    "test_categorical_bad_encoding_errors": "max_bins does not limit categories",
    "test_dataframe_categorical_errors": "max_bins does not limit categories",
    "test_classifier_error_oob_score_multiclass_multioutput": "any outputs have out-of-bag values",
    "test_decision_tree_best_splitter_rejects_categorical_limits": "any target takes categories",
    "test_error": "more than 256 categories are accepted",
    "test_extratrees_high_cardinality_categorical": "more than 256 categories are accepted",
    "test_fit_categorical_with_absolute_error": "absolute error takes categories",
    "test_huge_allocations": "a huge max_leaf_nodes allocates nothing",
    "test_missing_value_errors": "sparse input may hold NaN",
    "test_predict_sparse_int64_indices_raises": "sparse input may have 64-bit indices",
    "test_unknown_categories_nan": "a negative number is a category; in 1.9 it counts as missing",
    "test_warm_start_with_categorical_features_raises": "warm starts take categories",
    # Other differences.
    "test_1d_opposite_monotonicity_cst_data": "a mean that it wants to be exactly 0 is 4e-16",
    "test_backend_respected": "threads are our own, not joblib's",
    "test_categorical_split_exact_tree": _NO_TREE,
    "test_early_stopping_default": _RELATIVE_TOL,
    "test_forest_regressor_oob": "its seed gives other trees, which score 0.698 against 0.7",
    "test_forest_y_sparse": "a sparse y is a TypeError for forests, as it is for trees",
    "test_friedman_mse_deprecation": "friedman_mse is a silent synonym of squared_error",
    "test_importances_asymptotic": "its seed gives other trees, 0.011 from the limit against 0.01",
    "test_max_samples_bootstrap": _WORDING,
    "test_poisson_y_positive_check": _WORDING,
    "test_predict_categorical_list_input": "there is no check_input; input is always checked",
    "test_random_splitter_categorical_no_empty_child_underfitting": _NO_TREE,
    "test_random_splitter_missing_values_uses_non_missing_min_max": (
        "a split of the missing values alone has an infinite threshold"
    ),
}
