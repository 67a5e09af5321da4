"""Every constant of the search policy.

A *gain* is a fraction of the ensemble's loss. A *share* is a fraction of a time budget. *Fidelity* multiplies a
config's cost, through a lower learning rate or more epochs. Unless a field says that it was measured, its value was
set by judgement while watching the benchmark suite; `benchmarks/policy.py` evaluates other values without refitting.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class PolicyParameters:
    # Time between layers
    first_layer_share: float = 0.45
    """When a second layer starts, if it is required or the first layer resumes growing after it."""
    fixed_first_layer_share: float = 0.7
    """The share of a first layer that does not grow, below optional layers."""
    deeper_layer_share: float = 0.4
    """The share of the remaining time that required deeper layers divide. Audits use the rest."""
    optional_layer_share: float = 0.12
    """The share of the remaining time for one optional layer."""
    min_optional_layer_seconds: float = 1.0
    """An optional layer is tried only with this much time beyond its audit."""
    min_optional_layer_gain: float = 0.01
    """The OOF gain for which an optional layer is audited; an audit costs about as much as the layers below."""

    # Audit
    audit_row_count: int = 1000
    """The audit holds out further folds until it has this many rows."""
    audit_margin: float = 2.0
    """The standard errors by which a layer's gain must exceed zero."""
    audit_cost_ratio: float = 0.8
    """The cost of rebuilding candidates without one fold, relative to their original cost."""
    audit_time_factors: tuple[float, float] = (0.6, 1.2)
    """The multiple of its estimated time that must remain to start the first audit fold, and a later one."""
    audit_full_coverage: float = 0.9
    """An audit that covers this fraction of the rows sets the score by itself."""

    # Work that a recipe requires
    min_fidelity: float = 0.2
    """The lowest fidelity at which a member is fitted."""
    required_time_slack: float = 1.5
    """The multiple of its proportional time that a required job may use."""
    required_trial_share: float = 0.25
    """The share of a layer's time for required trials."""
    required_repeat_cost: float = 0.6
    """The cost of repeating the members with weight, relative to fitting the portfolio."""
    unlimited_trial_count: int = 16
    """The trials of a growing layer without a time limit."""
    unlimited_repeat_count: int = 2
    """The repeats of a growing layer without a time limit."""

    # The fallback: the first candidate, which must finish whatever the limit
    fallback_share: float = 0.1
    """The fallback's share of the layer's time. Its fidelity aims at half of that."""
    fallback_min_seconds: float = 0.4
    """The time that the fallback gets even past the deadline; with less, a small table gets a useless model."""
    fallback_min_learner_seconds: float = 1.0
    """The time before which the fallback's learner is not stopped, unless the deadline passes."""
    fallback_max_outputs: int = 4
    """With more outputs than this, the first portfolio config may be too slow to be the fallback."""
    fallback_choice_count: int = 6
    """The leading portfolio configs among which the fallback is then chosen."""

    # Subsampling
    min_subsample_rows: int = 10_000
    """Training rows are never subsampled below this count."""
    subsample_row_step: float = 0.85
    """The factor by which training rows are reduced at each step."""
    subsample_validation_rows: int = 3000
    """The effective validation rows that suffice to fit ensemble weights."""
    subsample_max_outputs: int = 3
    """Outputs beyond this count are ignored when sizing the fallback, since cheaper families exist for them."""
    min_candidate_capacity: float = 1.15
    """All candidates are subsampled unless the time limit fits this many reference candidates."""
    ample_candidate_capacity: float = 31.0
    """Candidates after the fallback use fewer folds unless the time limit fits this many."""

    # Choosing among proposals
    min_gain: float = 3e-5
    """A proposal with a lower expected gain is never started."""
    min_gain_rows: float = 0.15
    """The same bound, divided by the effective sample size: a smaller gain is noise, and would overfit the weights."""
    job_overhead_share: float = 0.02
    """A fixed cost added to every proposal, so that very short jobs do not win by their speed alone."""
    job_time_slack: float = 1.8
    """The multiple of its estimated time that an optional job's learner may use."""
    job_extra_share: float = 0.04
    """Time added to that allowance."""
    fidelity_time_fill: float = 0.9
    """The fraction of its allowed time that a job's fidelity aims at."""
    budget_gain: float = 0.01
    """The gain that a whole time budget yields, which prices a second."""
    mixing_weights: tuple[float, ...] = (0.1, 0.25, 0.5, 1.0)
    """The weights at which a candidate is mixed into the ensemble to measure its gain."""
    pruning_row_count: int = 1500
    """The effective validation rows on which a portfolio config can be pruned."""
    max_gpu_jobs: int = 3
    """The optional jobs that use the GPU at once. More than one, so that compilation overlaps with training."""
    max_ensemble_rows: int = 20_000
    """The rows on which the running ensemble is fitted after each candidate."""
    max_ensemble_candidates: int = 24
    """The candidates that it is fitted to: the latest to finish or to have weight. The final ensemble sees all."""

    # Portfolio
    portfolio_row_counts: tuple[int, int] = (2500, 12_000)
    """The typical training rows of the small and large tables on which portfolio gains were measured."""
    secondary_portfolio_factor: float = 0.3
    """The factor on the gains of the usual portfolio for series, and of the forecasters for events."""
    max_series_size_ratio: float = 3.0
    """Where the series' sizes differ by more, the usual portfolio predicts relative to each series' mean."""
    origin_noise: float = 0.05
    """The fraction of a forecaster's loss that is due to its draw of training horizons."""
    pretrained_forecaster_gain: float = 0.1
    """The gain expected of a pretrained forecaster that the user asked for. It is set, not measured."""
    portfolio_job_seconds: float = 12.0
    """The time for one portfolio config, within `portfolio_job_shares`."""
    portfolio_job_shares: tuple[float, float] = (0.2, 0.45)
    """A short budget is better spent on a few converged members than on many underfitted ones."""
    portfolio_time_slack: float = 1.5
    """A config that needs more than this multiple of that time at `min_fidelity` is skipped."""
    typical_portfolio_gain: float = 0.006
    """Measured gains depend on the order of selection, so they are shrunk toward this value."""
    portfolio_gain_shrinkage: float = 0.25
    """The exponent of that shrinkage."""
    fidelity_gain_exponent: float = 0.7
    """How a config's gain falls with its fidelity."""
    affinity_base: float = 0.6
    """The gain multiplier of a family that was tried once and has no weight. It falls with the root of the count."""
    affinity_per_weight: float = 3.0
    """What the family's ensemble weight adds to that multiplier."""
    view_affinity_exponent: float = 0.5
    """The strength of the same multiplier for a view that generates features."""
    min_candidates_to_refine: int = 3
    """Promotions, repeats and trials wait for this many candidates."""

    # Promotion to a higher fidelity
    promotion_fidelities: tuple[float, float] = (1.6, 3.5)
    """The range of the factor by which a promotion raises fidelity."""
    promotion_time_fill: float = 0.85
    """The fraction of the remaining time that a promotion may take."""
    promotion_gain_decay: float = 3.0
    """A further promotion is expected to gain this many times less than the last."""
    promotion_prior_weight: float = 0.5
    """The weight of the family's estimate beside the last promotion's measured gain."""
    untried_portfolio_discount: float = 0.85
    """The discount while the portfolio is untried, since a new member may take the promoted one's weight."""

    # Repeats
    max_repeat_count: int = 5
    """The most repeats that a growing layer adds up to."""
    repeat_gain_rows: float = 3.0
    """A repeat's gain from steadier weights, divided by the effective sample size."""
    repeat_averaging_gain: float = 0.004
    """A repeat's gain from averaging more fold models, unless a refit replaces them."""

    # Trials
    trial_batch_size: int = 4
    """Required trials are asked and told in batches of at least this size, so that their timing changes nothing."""
    trial_pruning_folds: tuple[int, ...] = (1, 2)
    """The completed folds after which a trial can be pruned."""
    startup_trial_count: int = 6
    """The trials and seeded candidates before the sampler stops drawing at random."""
    max_trial_draws: int = 8
    """The draws allowed to find a config that is new and affordable."""
    min_trial_fidelity: float = 0.3
    """A trial that would need a lower fidelity is drawn again."""
    min_trial_seconds: float = 0.3
    """The least time that a layer's required trials are sized for."""
    trial_time_slack: float = 2.5
    """The multiple of its target time that a trial's learner may use."""
    trial_duration_ratios: tuple[float, float] = (0.3, 1.5)
    """The range of a trial's target time, relative to the median member with weight."""
    max_trial_share: float = 0.08
    """The most time for one trial."""
    trial_time_fill: float = 0.7
    """The fraction of the remaining time that a trial may take."""
    prior_trial_gain: float = 0.0012
    """The expected gain of a trial before any has run."""
    prior_trial_count: int = 3
    """The number of trials that the prior counts for."""
    trial_gain_window: int = 12
    """The latest trials whose mean gain is the evidence."""
    trial_selection_bias_rows: float = 0.3
    """The gain that selecting among noisy scores shows by itself, divided by the effective sample size."""

    # Finishing
    finish_seconds: float = 0.05
    """The fixed time reserved to assemble the stack."""
    seconds_per_oof_value: float = 6e-7
    """Measured: the time to combine, score and save the OOF predictions, for each row and output."""
    calibration_seconds: float = 0.15
    """The time reserved to fit a regression's conformal calibrator."""
    final_ensemble_cost: float = 22.0
    """Measured: the cost of the cross-validated final ensemble, relative to the running one. Small tables exceed it."""
    cutoff_reserve_fraction: float = 0.5
    """A job that overruns is cancelled when only this fraction of the reserved time remains."""
    min_fold_check_excess: float = 0.1
    """The fraction by which the error on other plausible folds must be higher to replace the score."""
    fold_check_share: float = 0.2
    """The share of the remaining time for scoring a member on other folds."""
    pseudo_label_share: float = 0.5
    """The share of the remaining time for the pseudo-labelled member."""
    pseudo_label_weight: float = 0.5
    """The most weight that all pseudo-labelled rows have, relative to the labelled ones."""

    # Refits and seed replicates
    refit_cost_in_folds: float = 1.6
    """A refit has more rows and rounds than a fold, and the final ensemble may add members."""
    refit_grace_seconds: tuple[float, float] = (0.15, 0.2)
    """How long past the deadline a refit may train, and when it is cancelled."""
    max_refit_threads: int = 8
    """Threads beyond this count are not expected to speed up one refit."""
    refit_thread_exponent: float = 0.6
    """How one refit's speed scales with its threads."""
    min_threaded_refit_saving: float = 0.5
    """The seconds that giving the slowest refit every thread must save."""
    max_replicate_count: int = 6
    """The most refits of one member, each with its own seed."""
    replicate_cost_in_folds: float = 1.3
    """The cost of a seed replicate."""
    replicate_time_slack: float = 1.1
    """The multiple of its estimated time that must remain to start one."""
    max_replicate_share: float = 0.3
    """The most time reserved for seed replicates."""
    seed_noise_fraction: float = 0.3
    """Measured between seeds: this fraction of a member's excess loss over the ensemble is seed noise."""
    view_noise: float = 0.004
    """Measured: the noise of one random draw of generated features."""
    view_noise_correlation: float = 0.4
    """Measured: the correlation of that noise between members that share the draw."""
    latency_price_seconds: float = 7.0
    """Doubling inference latency is priced like this much search time."""
    min_latency_budget_seconds: float = 60.0
    """A shorter budget prices latency as one of this length does."""

    # Cost model
    cost_history_length: int = 3
    """The latest measurements that correct a family's cost formula."""
    timed_out_cost_factor: float = 1.5
    """The full cost of a job that timed out, relative to its measured time."""
    min_measured_view_seconds: float = 0.01
    """A view that took less was cached, and says nothing about its cost."""
