"""Running the search on recorded results."""

from dataclasses import dataclass

from autostack.execution.replay import ReplayExecutor
from autostack.model.member import BatchPredictor
from autostack.search.context import SearchContext
from autostack.search.loop import make_budget
from autostack.search.parameters import PolicyParameters
from autostack.search.policy import SearchPolicy
from autostack.search.run import SearchResult, run_search
from autostack.search.state import SearchState
from autostack.stacking.recipe import Recipe
from autostack.stacking.task import Task
from autostack.utils.arrays import Array
from autostack.utils.events import Listener, ignore_event


@dataclass(frozen=True)
class ReplayResult:
    search: SearchResult
    context: SearchContext
    test_predictions: Array


def replay_search(
    task: Task,
    recipe: Recipe,
    executor: ReplayExecutor,
    seconds: float,
    parameters: PolicyParameters,
    listener: Listener = ignore_event,
) -> ReplayResult:
    """Search for `seconds` of virtual time, and predict the recorded test rows with the resulting stack."""
    state = SearchState(task.scorer, parameters, executor.get_time, listener)
    context = SearchContext(state, make_budget(executor, executor.get_time() + seconds))
    result = run_search(SearchPolicy(context, task, recipe), executor)
    predictor = BatchPredictor(lambda schema: task.data.dataset.features)
    return ReplayResult(result, context, result.stack.predict_batch(predictor))
