"""The search policy on the replay executor. Nothing is fitted, and time is virtual."""

import ast
import itertools
import math
from collections import Counter
from dataclasses import fields, replace
from functools import cache
from itertools import pairwise, product, takewhile

import numpy as np
import pytest
from helpers import ROOT

from autostack import InputError, Layer, Recipe
from autostack.config import FitConfig
from autostack.execution.replay import RecordedPredictor, Recording, ReplayExecutor
from autostack.learners import FAMILIES
from autostack.preparation.data import prepare_data
from autostack.preparation.table import TrainingTable
from autostack.search.context import SearchContext
from autostack.search.loop import make_budget
from autostack.search.parameters import PolicyParameters
from autostack.search.policy import SearchPolicy
from autostack.search.portfolio import get_portfolio
from autostack.search.refits import select_replicates
from autostack.search.replay import replay_search
from autostack.search.run import run_search
from autostack.search.state import SearchState
from autostack.stacking.fold_task import FoldResult, TaskStatus
from autostack.stacking.recipe import load_recipe
from autostack.stacking.scorer import Scorer
from autostack.utils.events import InfoEvent, WarningEvent

SEARCH_MODULES = sorted((ROOT / "autostack/search").glob("*.py"))
DEFAULT_RECIPE = load_recipe("default")
NO_TRIALS = PolicyParameters(prior_trial_gain=0.0)


@cache
def make_pool(row_count=3000):
    """Return a task, a recording of every portfolio config, and the true values of the test rows.

    Each recording is the truth plus an error shared by its family and an error of its own.
    """
    rng = np.random.default_rng(0)
    X = rng.normal(size=(row_count + 500, 12))
    truth = X[:, :1] + X[:, 1:2] ** 2
    labels = truth[:row_count, 0] + 0.5 * rng.normal(size=row_count)
    task = prepare_data(TrainingTable.from_arrays(X[:row_count], labels), FitConfig(), None, pytest.fail).tasks[0]
    family_errors = {name: 0.3 * rng.normal(size=truth.shape) for name in FAMILIES}
    recordings = []
    for entry in get_portfolio(1, task.data, PolicyParameters()):
        draws = [truth + family_errors[entry.config.family_name] + 0.3 * rng.normal(size=truth.shape) for _ in range(4)]
        predictors = [RecordedPredictor(draw[row_count:], 1.0) for draw in draws]
        seconds = 4 * task.data.estimate_learner_seconds(entry.config)
        times = seconds, task.data.estimate_view_seconds(entry.config.view), 1.3 * seconds
        recordings.append(Recording(entry.config, draws[0][:row_count], 10, *times, predictors[0], predictors[1:]))
    return task, recordings, truth[row_count:]


class TracingExecutor(ReplayExecutor):
    """Records every task with its start time, and fails those that `should_fail` selects."""

    def __init__(self, worker_count, row_count=3000, should_fail=lambda task: False):
        super().__init__(make_pool(row_count)[1], worker_count)
        self.task, self.should_fail, self.trace, self.events = make_pool(row_count)[0], should_fail, [], []
        self.overlaps = []  # each task, with those that were running when it started

    def replay_task(self, task):
        assert len(self._running) < self.worker_count
        self.trace.append((self.get_time(), task))
        self.overlaps.append((task, list(self._running)))
        return (
            FoldResult(TaskStatus.FAILED, error=MemoryError("no room"))
            if self.should_fail(task)
            else super().replay_task(task)
        )

    def run_search(self, seconds, recipe=DEFAULT_RECIPE, parameters=NO_TRIALS):
        return replay_search(self.task, recipe, self, seconds, parameters, self.events.append)

    def get_messages(self, event_class):
        return [event.text for event in self.events if isinstance(event, event_class)]


def compute_test_error(result):
    return float(np.sqrt(np.mean((result.test_predictions - make_pool()[2]) ** 2)))


@pytest.mark.parametrize(("seconds", "worker_count"), [*product([2, 10, 60], [1, 2]), (2, 64), (60, 64)])
@pytest.mark.slow
def test_search_ends_within_its_time_limit_with_a_usable_stack(seconds, worker_count):
    executor = TracingExecutor(worker_count)
    result = executor.run_search(seconds)
    assert executor.get_time() <= seconds + PolicyParameters.refit_grace_seconds[1]
    assert compute_test_error(result) < 0.45
    assert all(member.fold_models for member in result.search.stack.members)


@pytest.mark.parametrize("worker_count", [1, 2])
def test_workers_stay_busy_for_most_of_the_limit(worker_count):
    executor = TracingExecutor(worker_count)
    executor.run_search(60)
    assert executor.busy_seconds > 0.8 * 60 * worker_count


def test_dispatch_time_idles_the_replayed_workers():
    task, recordings, _ = make_pool()
    recipe, ticks = Recipe([Layer(["lightgbm", "linear"])]), itertools.count(step=0.01)
    free, charged = ReplayExecutor(recordings, 2), ReplayExecutor(recordings, 2, lambda: next(ticks))
    for executor in (free, charged):
        replay_search(task, recipe, executor, math.inf, NO_TRIALS)
    assert charged.busy_seconds == pytest.approx(free.busy_seconds)
    assert charged.get_time() > free.get_time() + 0.2 and free.dispatch_seconds == free.duplicate_seconds == 0


def test_many_workers_start_the_second_layer_and_the_replicates_without_a_barrier():
    executor = TracingExecutor(16)
    result = executor.run_search(12)
    assert compute_test_error(result) < 0.2
    assert all(
        row.refitted for row in result.search.report.leaderboard if row.weight and FAMILIES[row.family].supports_refit
    )
    assert any(
        not task.data.is_first_layer and any(each.data.is_first_layer for each in running)
        for task, running in executor.overlaps
    )
    assert any(
        task.repeat and any(each.fold is None and not each.repeat for each in running)
        for task, running in executor.overlaps
        if task.fold is None
    )


def test_running_ensemble_reads_a_bounded_number_of_candidates(monkeypatch):
    executor, counts, fit_ensemble = TracingExecutor(16), [], Scorer.fit_ensemble

    def record_count(self, combiner, oofs, *arguments):
        counts.append((combiner, len(oofs)))
        return fit_ensemble(self, combiner, oofs, *arguments)

    monkeypatch.setattr(Scorer, "fit_ensemble", record_count)
    executor.run_search(60, Recipe([Layer(["linear"] * 8)]), replace(NO_TRIALS, max_ensemble_candidates=3))
    assert max(size for combiner, size in counts if combiner == "greedy") == 3 and counts[-1] == ("auto", 8)


def test_required_trials_fill_many_workers():
    executor = TracingExecutor(64)
    executor.run_search(600, Recipe([Layer(["lightgbm"], trials=10)]))
    assert max(len(running) + 1 for _, running in executor.overlaps) == 10 * executor.task.data.fold_count


def test_listed_member_joins_the_portfolio_and_runs_its_folds_in_turn():
    executor = TracingExecutor(16)
    result = executor.run_search(5, Recipe([Layer(["tabicl"], add_portfolio=True)]))
    names = [candidate.name for candidate in result.search.candidates]
    assert executor.trace[0][1].config.family_name == "lightgbm" and "tabicl" in names and len(names) > 3
    overlaps = [running for task, running in executor.overlaps if task.config.family_name == "tabicl"]
    assert all(running and "tabicl" not in {each.config.family_name for each in running} for running in overlaps[:2])
    assert "add_portfolio" not in result.search.report.recipe


@pytest.mark.slow
def test_more_time_and_more_workers_lower_the_error():
    errors = [
        compute_test_error(TracingExecutor(count).run_search(seconds)) for count, seconds in [(1, 4), (2, 15), (64, 15)]
    ]
    assert errors[0] > errors[1] > errors[2]


def test_first_candidate_finishes_even_past_the_deadline():
    result = TracingExecutor(1).run_search(1e-3)
    assert [candidate.name for candidate in result.search.candidates] == ["lightgbm"]


@pytest.mark.slow
def test_same_results_give_the_same_actions():
    traces = []
    for executor in (TracingExecutor(2), TracingExecutor(2)):
        executor.run_search(20, parameters=PolicyParameters(prior_trial_gain=0.01))
        traces.append([(time, task.seed, task.config.params, task.max_seconds) for time, task in executor.trace])
    assert traces[0] == traces[1]


def test_without_a_time_limit_the_worker_count_changes_nothing():
    recipe = Recipe([Layer(["lightgbm", "mlp", "linear"], repeats=2, trials=8)], refit=True)
    results = [TracingExecutor(count).run_search(math.inf, recipe) for count in (1, 2, 64)]
    assert len(results[0].search.report.layers[0].trials) == 8
    for result in results[1:]:
        np.testing.assert_array_equal(result.test_predictions, results[0].test_predictions)
        assert result.search.report.layers[0].trials == results[0].search.report.layers[0].trials


def test_failed_refit_keeps_the_fold_models_and_warns():
    executor = TracingExecutor(2, should_fail=lambda task: task.fold is None)
    result = executor.run_search(30, Recipe([Layer(["lightgbm", "linear"], repeats=2)], refit=True))
    assert [len(member.fold_models) for member in result.search.stack.members] == [6, 6]
    assert not any(row.refitted for row in result.search.report.leaderboard)
    assert sum("refit" in text and "MemoryError" in text for text in executor.get_messages(WarningEvent)) == 2
    assert compute_test_error(result) < 0.35


def test_failed_fallback_is_replaced_and_total_failure_names_its_cause():
    executor = TracingExecutor(2, should_fail=lambda task: task.config.family_name == "lightgbm")
    assert compute_test_error(executor.run_search(10)) < 0.45
    assert executor.get_messages(WarningEvent)[0].startswith("The member lightgbm failed")
    with pytest.raises(InputError, match="No member of layer 1.*no room"):
        TracingExecutor(2, should_fail=lambda task: True).run_search(10)


@pytest.mark.slow
def test_candidate_without_gain_is_pruned_after_its_first_folds():
    class UselessKernels(TracingExecutor):
        def replay_task(self, task):
            result = super().replay_task(task)
            if task.config.family_name == "kernel_ridge":
                result.stages = [stage._replace(predictions=0 * stage.predictions + 50) for stage in result.stages]
            return result

    executor = UselessKernels(2, row_count=12_000)
    result = executor.run_search(100)
    folds = [task.fold for _, task in executor.trace if task.config.family_name == "kernel_ridge"]
    assert set(folds) == {0} and "kernel_ridge" not in {row.family for row in result.search.report.leaderboard}


def test_short_limit_subsamples_folds_after_a_complete_first_member():
    executor = TracingExecutor(2, row_count=12_000)
    first, *later = executor.run_search(8).search.candidates
    assert np.isfinite(first.oof).all() and later
    assert all(np.isfinite(candidate.oof).mean() == pytest.approx(2 / 6) for candidate in later)
    assert "only 2 of the folds" in executor.get_messages(WarningEvent)[0]


def test_very_short_limit_subsamples_rows():
    executor = TracingExecutor(2, row_count=30_000)
    executor.run_search(0.15)
    assert {len(task.get_split()[0]) for _, task in executor.trace} == {executor.trace[0][1].data.max_train_rows}
    assert "each trained on" in executor.get_messages(WarningEvent)[0]


def test_members_with_weight_are_repeated_together_and_the_others_keep_one_model():
    recipe = Recipe([Layer(["lightgbm", "linear", {"family": "linear", "name": "zero"}], grow=True)], refit=True)

    class UselessThirdMember(TracingExecutor):
        def replay_task(self, task):
            result = super().replay_task(task)
            if len(self.trace) in range(13, 19):
                result.stages = [stage._replace(predictions=-stage.predictions) for stage in result.stages]
            return result

    parameters = replace(NO_TRIALS, promotion_fidelities=(1.0, 1.0), repeat_gain_rows=0.5, max_replicate_count=1)
    result = UselessThirdMember(2).run_search(600, recipe, parameters)
    counts = {
        each.name: (each.repeat_count, len(each.fold_models), each.is_refitted) for each in result.search.candidates
    }
    assert counts == {"lightgbm": (2, 1, True), "linear": (2, 1, True), "zero": (1, 1, False)}


def test_models_that_no_refit_replaces_are_all_kept():
    layer = Layer(["lightgbm", "linear", "linear", "linear"], resampling="bootstrap", samples=10)
    result = TracingExecutor(2).run_search(600, Recipe([layer], combiner="mean", refit=True))
    assert [len(member.fold_models) for member in result.search.stack.members] == [10] * 4


def test_spare_time_averages_seed_replicates():
    recipe = Recipe([Layer(["lightgbm", "mlp"], grow=True)], refit=True)
    results = [
        TracingExecutor(2).run_search(600, recipe, replace(NO_TRIALS, max_replicate_count=count)) for count in (1, 6)
    ]
    assert [max(len(member.fold_models) for member in each.search.stack.members) for each in results] == [1, 6]
    assert compute_test_error(results[1]) < 0.95 * compute_test_error(results[0])


@pytest.mark.parametrize("seed", range(10))
def test_replicates_fit_their_time_and_go_to_the_noisier_members(seed):
    rng, context = np.random.default_rng(seed), get_finished_context()
    names = list(context.state.candidates)
    noise = dict(zip(names, np.sort(10 ** rng.uniform(-5, -1, len(names)))))
    seconds, max_seconds = dict.fromkeys(names, rng.uniform(0.2, 6)), rng.uniform(3, 40)
    selected = select_replicates(context, noise, seconds, max_seconds, is_spare=False)
    counts = [Counter(replicate.name for replicate in selected)[name] for name in names]
    assert sum(replicate.wall_seconds for replicate in selected) <= max_seconds
    assert counts == sorted(counts) and counts[-1] < PolicyParameters.max_replicate_count
    short_context = replace(context, budget=replace(context.budget, deadline=5))
    assert len(select_replicates(short_context, noise, seconds, max_seconds, is_spare=False)) <= len(selected)


@cache
def get_finished_context():
    return TracingExecutor(2).run_search(60, Recipe([Layer(["linear"] * 5)])).context


def test_optional_layer_without_gain_is_left_out_and_the_first_layer_keeps_growing():
    executor = TracingExecutor(2)
    result = executor.run_search(60)
    assert "Layer 2 is left out: it shows no gain." in executor.get_messages(InfoEvent)
    later_tasks = takewhile(lambda task: task.data.base_prediction is None, (task for _, task in executor.trace[::-1]))
    assert any(task.fold is not None for task in later_tasks)
    assert all(row.weight == 0 for row in result.search.report.leaderboard if row.layer == 2)


@pytest.mark.parametrize("path", SEARCH_MODULES, ids=lambda path: path.name)
def test_search_imports_no_clock_and_names_no_family(path):
    nodes = list(ast.walk(ast.parse(path.read_text())))
    imports = {alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names}
    imports |= {node.module for node in nodes if isinstance(node, ast.ImportFrom)}
    assert not imports & {"time", "datetime", "timeit"}
    assert not {node.value for node in nodes if isinstance(node, ast.Constant)} & FAMILIES.keys()


def test_every_policy_parameter_is_documented_and_used():
    body = ast.parse((ROOT / "autostack/search/parameters.py").read_text()).body[-1].body
    documented = {node.target.id for node, following in pairwise(body) if isinstance(following, ast.Expr)}
    nodes = [node for path in SEARCH_MODULES for node in ast.walk(ast.parse(path.read_text()))]
    names = {field.name for field in fields(PolicyParameters)}
    assert names == documented and names <= {node.attr for node in nodes if isinstance(node, ast.Attribute)}


@pytest.mark.slow
def test_repeats_that_do_not_fit_are_dropped_with_a_warning():
    executor = TracingExecutor(2)
    executor.run_search(5, Recipe([Layer(["lightgbm", "linear"], repeats=100)]))
    assert executor.get_time() < 5.3
    assert executor.get_messages(WarningEvent) == ["time_limit allows only some of the repeats of layer 1."]


def test_revised_deadline_ends_the_search_earlier():
    executor = TracingExecutor(2)
    state = SearchState(executor.task.scorer, NO_TRIALS, executor.get_time)
    policy = SearchPolicy(SearchContext(state, make_budget(executor, 20)), executor.task, DEFAULT_RECIPE)
    run_search(policy, executor, lambda: 20 if executor.get_time() < 3 else 12)
    assert 8 < executor.get_time() < 12.3
