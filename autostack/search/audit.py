"""Scheduling the audit of a deeper layer. `stacking.nested_validation` has the method."""

from collections.abc import Generator, Mapping
from dataclasses import dataclass, replace

from autostack.search.context import SearchContext
from autostack.search.jobs import Job
from autostack.search.loop import Submit, Wait
from autostack.stacking.candidate import Candidate, build_layer_data, collect_candidates
from autostack.stacking.layer_data import LayerData, Resampling
from autostack.stacking.nested_validation import Audit, AuditFold, build_stack_features, predict_held_out


def estimate_audit_seconds(context: SearchContext, names: list[str]) -> float:
    """Return the wall time to rebuild the named candidates without one fold."""
    seconds = sum(candidate.seconds for candidate in collect_candidates(names, context.state.candidates))
    return context.parameters.audit_cost_ratio * seconds / context.budget.worker_count


@dataclass(frozen=True)
class AuditPlanner:
    """Compares the ensemble of `lower_names` with that of `upper_names`, which includes the layer in question."""

    context: SearchContext
    data: LayerData
    resamplings: Mapping[int, Resampling]
    combiner: str
    lower_names: list[str]
    upper_names: list[str]
    deadline: float

    def plan_jobs(self, can_stop_early: bool) -> Generator[Submit | Wait, None, Audit | None]:
        """Hold out folds in turn until there are enough rows, the time is up, or the layer is clearly worse."""
        context, parameters, scorer = self.context, self.context.parameters, self.context.state.scorer
        folds: list[AuditFold] = []
        audit, seconds = None, estimate_audit_seconds(context, self.lower_names + self.upper_names)
        for train, held_out in reversed(self.data.get_splits(0)):
            start_time = context.now
            if start_time + seconds * parameters.audit_time_factors[bool(folds)] > self.deadline:
                break
            if not (replicas := (yield from self._rebuild_candidates(self.data.restrict_rows(train)))):
                break
            rows = held_out[scorer.sample_weight[held_out] > 0]
            features = self.data.dataset.features.select_rows(rows)
            names = self.lower_names, self.upper_names
            folds.append(AuditFold(rows, *predict_held_out(scorer, self.combiner, names, replicas, features)))
            audit = Audit.from_folds(scorer, folds)
            yield from context.refresh_time()
            if len(audit.row_indices) >= parameters.audit_row_count or (can_stop_early and audit.gain < -audit.error):
                break
            seconds = context.now - start_time
        return audit

    def _rebuild_candidates(self, base_data: LayerData) -> Generator[Submit | Wait, None, dict[str, Candidate]]:
        """Return the candidates fitted again on `base_data`, or nothing if one does not complete."""
        context, state = self.context, self.context.state
        originals = collect_candidates(self.lower_names + self.upper_names, state.candidates)
        replicas: dict[str, Candidate] = {}
        for layer in sorted({candidate.layer for candidate in originals}):
            candidates = [candidate for candidate in originals if candidate.layer == layer]
            if inputs := candidates[0].stack_features:
                arguments = inputs.member_names, inputs.passthrough, inputs.uses_base_prediction
                inputs = build_stack_features(state.scorer, replicas, *arguments)
            data = build_layer_data(base_data, self.resamplings[layer], inputs, replicas)
            if not data.fold_count:
                return {}
            jobs = {
                Job(context.make_tasks(data, each.name, each.config, repeat), self.deadline, self.deadline): each
                for each in candidates
                for repeat in range(each.repeat_count)
            }
            yield from context.run_jobs(list(jobs))
            results = [state.finished.pop(job) for job in jobs]
            if not all(result.is_complete for result in results):
                return {}
            for result, original in zip(results, jobs.values()):
                replica = replicas.get(original.name) or replace(original.drop_results(), stack_features=inputs)
                replicas[original.name] = replica.add_repeat(result.job.tasks, result.get_ordered_results())
        return replicas
