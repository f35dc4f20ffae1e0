"""The forest and the boosted trees as scikit-learn estimators."""

import math
from numbers import Integral, Real
from typing import Any, ClassVar, Literal, Self

import numpy as np
from scipy.special import expit
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils import check_random_state
from sklearn.utils._param_validation import Interval, RealNotInt, StrOptions
from sklearn.utils.multiclass import check_classification_targets, type_of_target
from sklearn.utils.validation import check_is_fitted, validate_data

from adgrove.errors import AdgroveError
from adgrove.features.quantiles import VALUE_BINS, fit_edges
from adgrove.features.rows import Rows
from adgrove.runtime.arrays import Array, Floats
from adgrove.runtime.threads import thread_count
from adgrove.tables.logs.checked_columns import LARGEST_AMOUNT
from adgrove.trees.binning import Binning
from adgrove.trees.boosting import Boosting, fit_boosted
from adgrove.trees.ensemble import Ensemble
from adgrove.trees.few_rows import predict_few
from adgrove.trees.forest import fit_forest, tree_count
from adgrove.trees.grower import NO_DEPTH_LIMIT, Growth
from adgrove.trees.matrices import MatrixLayout
from adgrove.trees.scoring import FEW_ROWS, Scorer

MaxFeatures = Literal["sqrt", "log2"] | int | float | None

_MATRIX = {
    "accept_sparse": "csr",
    "dtype": np.float32,
    "order": "C",
    "ensure_all_finite": "allow-nan",
}
_SIGNS = np.array([-1.0, 1.0])  # Of the two classes' log odds.
_COUNT = Interval(Integral, 1, None, closed="left")
_SHARE = Interval(Real, 0, 1, closed="right")
_NOT_NEGATIVE = Interval(Real, 0, None, closed="left")


class _Trees(BaseEstimator):  # type: ignore[misc]
    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        "max_features": [
            _COUNT,
            Interval(RealNotInt, 0, 1, closed="right"),
            StrOptions({"sqrt", "log2"}),
            None,
        ],
        "max_depth": [_COUNT, None],
        "min_samples_leaf": [_COUNT],
        "max_bins": [Interval(Integral, 2, VALUE_BINS, closed="both")],
        "misses_per_click": [Interval(Real, 1, None, closed="left"), None],
        "n_jobs": [Integral, None],
        "random_state": ["random_state"],
    }

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.allow_nan = True
        return tags

    def _training_rows(self, X: Any, y: Any, y_numeric: bool) -> tuple[Rows, Array]:
        self._validate_params()
        X, y = validate_data(self, X, y, y_numeric=y_numeric, **_MATRIX)
        if y_numeric and np.abs(y.astype(float)).max() > LARGEST_AMOUNT:
            raise AdgroveError(f"A target is beyond {LARGEST_AMOUNT:g}. Use a larger unit.")
        self._layout = MatrixLayout.fit(X)
        return self._layout.encode(X), y

    def _growth(self) -> Growth:
        variables, asked = self.n_features_in_, self.max_features
        if isinstance(asked, str):
            drawn = math.isqrt(variables) if asked == "sqrt" else int(math.log2(variables))
        else:
            drawn = int(asked) if isinstance(asked, Integral) else int((asked or 1) * variables)
        depth = min(int(self.max_depth or NO_DEPTH_LIMIT), NO_DEPTH_LIMIT)
        return Growth(min(max(drawn, 1), variables), int(self.min_samples_leaf), depth)

    def _binning(self, rows: Rows) -> Binning:
        edges = fit_edges(rows.numbers, int(self.max_bins))
        return Binning.fit(rows, int(self.min_samples_leaf), edges)

    def _seed(self) -> int:
        return int(check_random_state(self.random_state).randint(2**31 - 1))

    def _keep(self, ensemble: Ensemble, rows: Rows) -> None:
        self.ensemble_, self._scorer = ensemble, Scorer(ensemble)
        self.n_estimators_ = ensemble.tree_count
        gains = np.bincount(rows.column_variables, ensemble.column_gains, self.n_features_in_)
        self.feature_importances_ = gains / (gains.sum() or 1)

    def _is_small_array(self, X: Any) -> bool:
        """Say whether X is a few plain rows. scikit-learn's checks take far longer than they do."""
        return (
            type(X) is np.ndarray
            and X.ndim == 2
            and X.dtype.kind in "fiub"
            and 0 < len(X) < FEW_ROWS
            and hasattr(self, "_scorer")
            and X.shape[1] == len(self._layout.is_number)
            and not hasattr(self, "feature_names_in_")
        )

    def _columns(self, X: Any, as_chances: bool = False) -> Floats:
        """Return the output as a column, or the two classes' chances."""
        if self._is_small_array(X):
            found = predict_few(X, self._layout, self._scorer, as_chances)
            if len(found):
                return found
        check_is_fitted(self)
        rows = self._layout.encode(validate_data(self, X, reset=False, **_MATRIX))
        found = self._scorer.score(rows, thread_count(self.n_jobs))
        return expit(found * _SIGNS) if as_chances else found

    def _output(self, X: Any) -> Floats:
        return self._columns(X)[:, 0]


class ForestRegressor(RegressorMixin, _Trees):  # type: ignore[misc]
    """A random forest. On 0/1 targets it predicts a rate.

    `n_estimators="auto"` is the smallest B with (1 - M/N)^B < 1e-4, for M of N variables drawn at
    each split. With `bootstrap`, each tree gets a random 63.2% of the rows. `replace` repeats them
    as drawing with replacement would, which is the classic bootstrap and is slower.
    `min_samples_leaf` counts distinct rows. With `oob_score`, `oob_prediction_` holds each training
    row's out-of-bag prediction, which is NaN if every tree saw the row.

    Where most rows are misses, with 0 or the least target, `misses_per_click=8` is faster: splits
    are chosen from about 8 misses for each other row. Leaves are still the means of all a tree's
    rows, but hold `min_samples_leaf` only roughly.
    """

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **_Trees._parameter_constraints,
        "n_estimators": [_COUNT, StrOptions({"auto"})],
        "bootstrap": ["boolean"],
        "replace": ["boolean"],
        "oob_score": ["boolean"],
    }

    def __init__(
        self,
        n_estimators: int | Literal["auto"] = "auto",
        *,
        max_features: MaxFeatures = "sqrt",
        min_samples_leaf: int = 5,
        max_depth: int | None = None,
        bootstrap: bool = True,
        replace: bool = False,
        misses_per_click: float | None = None,
        oob_score: bool = False,
        max_bins: int = VALUE_BINS,
        n_jobs: int | None = None,
        random_state: Any = None,
    ) -> None:
        self.n_estimators = n_estimators
        self.max_features = max_features
        self.min_samples_leaf = min_samples_leaf
        self.max_depth = max_depth
        self.bootstrap = bootstrap
        self.replace = replace
        self.misses_per_click = misses_per_click
        self.oob_score = oob_score
        self.max_bins = max_bins
        self.n_jobs = n_jobs
        self.random_state = random_state

    def fit(self, X: Any, y: Any) -> Self:
        if self.oob_score and not self.bootstrap:
            raise AdgroveError("oob_score needs bootstrap=True, or no row is ever out of bag.")
        if self.replace and self.misses_per_click:
            raise AdgroveError("misses_per_click needs replace=False.")
        rows, y = self._training_rows(X, y, y_numeric=True)
        growth, threads = self._growth(), thread_count(self.n_jobs)
        trees = self.n_estimators
        forest = fit_forest(
            rows,
            y.astype(float),
            self._binning(rows),
            growth,
            tree_count(self.n_features_in_, growth.drawn) if trees == "auto" else int(trees),
            self._seed(),
            threads,
            ("bootstrap" if self.replace else "subset") if self.bootstrap else "all",
            misses_per_click=float(self.misses_per_click or math.inf),
        )
        self._keep(forest.ensemble, rows)
        if self.oob_score:
            self.oob_prediction_ = forest.out_of_bag(rows, np.arange(len(rows)), threads)
            known = ~np.isnan(self.oob_prediction_)
            self.oob_score_ = r2_score(y[known], self.oob_prediction_[known])
        return self

    def predict(self, X: Any) -> Floats:
        return self._output(X)


class _Boosted(_Trees):
    """Gradient boosted trees.

    A split gains ½[G_L²/(H_L + λ) + G_R²/(H_R + λ) - G²/(H + λ)] - gamma. XGBoost leaves out the
    ½, so its gamma is twice this one. `pruning="pre"` stops at a split with no gain, and "post"
    grows to `max_depth` and then prunes. `subsample` draws rows for each tree, and `max_features`
    columns for each split. With `early_stopping`, a random `validation_fraction` of the rows is
    held out, and boosting ends after `n_iter_no_change` rounds without a lower loss on them.
    """

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **_Trees._parameter_constraints,
        "n_estimators": [_COUNT],
        "learning_rate": [Interval(Real, 0, None, closed="neither")],
        "reg_lambda": [_NOT_NEGATIVE],
        "gamma": [_NOT_NEGATIVE],
        "min_child_weight": [_NOT_NEGATIVE],
        "subsample": [_SHARE],
        "pruning": [StrOptions({"pre", "post"})],
        "early_stopping": ["boolean"],
        "validation_fraction": [Interval(Real, 0, 1, closed="neither")],
        "n_iter_no_change": [_COUNT],
    }

    def __init__(
        self,
        n_estimators: int = 100,
        *,
        max_depth: int | None = 6,
        learning_rate: float = 0.1,
        reg_lambda: float = 1.0,
        gamma: float = 0.0,
        min_child_weight: float = 1.0,
        min_samples_leaf: int = 1,
        subsample: float = 1.0,
        misses_per_click: float | None = None,
        max_features: MaxFeatures = None,
        pruning: Literal["pre", "post"] = "pre",
        early_stopping: bool = False,
        validation_fraction: float = 0.1,
        n_iter_no_change: int = 10,
        max_bins: int = VALUE_BINS,
        n_jobs: int | None = None,
        random_state: Any = None,
    ) -> None:
        self.n_estimators = n_estimators
        self.max_depth = max_depth
        self.learning_rate = learning_rate
        self.reg_lambda = reg_lambda
        self.gamma = gamma
        self.min_child_weight = min_child_weight
        self.min_samples_leaf = min_samples_leaf
        self.subsample = subsample
        self.misses_per_click = misses_per_click
        self.max_features = max_features
        self.pruning = pruning
        self.early_stopping = early_stopping
        self.validation_fraction = validation_fraction
        self.n_iter_no_change = n_iter_no_change
        self.max_bins = max_bins
        self.n_jobs = n_jobs
        self.random_state = random_state

    def _boost(self, rows: Rows, targets: Floats, logistic: bool) -> Self:
        growth = self._growth()._replace(
            min_hessian=float(self.min_child_weight),
            reg_lambda=float(self.reg_lambda),
            gamma=float(self.gamma),
            post_prune=self.pruning == "post",
        )
        rate, share = float(self.learning_rate), float(self.subsample)
        patience, misses = int(self.n_iter_no_change), float(self.misses_per_click or math.inf)
        plan = Boosting(int(self.n_estimators), rate, logistic, share, patience, misses)
        seed, threads, held_out = self._seed(), thread_count(self.n_jobs), None
        if self.early_stopping:
            held = min(math.ceil(self.validation_fraction * len(rows)), len(rows) - 1)
            held_out = np.random.default_rng(seed).permutation(len(rows)) < held
        binning = self._binning(rows)
        data = binning.apply(rows, threads, list_numbers=True)
        boosted = fit_boosted(data, targets, binning, growth, plan, seed, held_out, threads=threads)
        self._keep(boosted.ensemble, rows)
        return self


class BoostedRegressor(RegressorMixin, _Boosted):  # type: ignore[misc]
    __doc__ = f"{_Boosted.__doc__}\n    The loss is squared error."

    def fit(self, X: Any, y: Any) -> Self:
        if self.misses_per_click is not None:
            raise AdgroveError("BoostedRegressor takes no misses_per_click. Use subsample.")
        rows, y = self._training_rows(X, y, y_numeric=True)
        return self._boost(rows, y.astype(float), logistic=False)

    def predict(self, X: Any) -> Floats:
        return self._output(X)


class BoostedClassifier(ClassifierMixin, _Boosted):  # type: ignore[misc]
    __doc__ = f"{_Boosted.__doc__}\n    The loss is logistic, for two classes."
    __doc__ += """ Where the second class is rare, `misses_per_click=8` is
    much faster: splits are chosen from all its rows, and about 8 of the first class for each of
    them. Leaves are still valued from every row, so probabilities stay calibrated."""

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags

    def fit(self, X: Any, y: Any) -> Self:
        rows, y = self._training_rows(X, y, y_numeric=False)
        check_classification_targets(y)
        if (kind := type_of_target(y, input_name="y")) != "binary":
            raise AdgroveError(f"Only binary classification is supported. The target is {kind}.")
        self.classes_, targets = np.unique(y, return_inverse=True)
        if len(self.classes_) < 2:
            raise AdgroveError("The target has only one class, and two are needed.")
        return self._boost(rows, targets.astype(float), logistic=True)

    def decision_function(self, X: Any) -> Floats:
        return self._output(X)

    def predict_proba(self, X: Any) -> Floats:
        return self._columns(X, as_chances=True)

    def predict(self, X: Any) -> Array:
        positive = self._output(X) > 0
        return np.asarray(self.classes_[positive.astype(int)])
