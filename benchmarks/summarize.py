"""Turn run.py's CSV into the tables and the plot of docs/performance.md."""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

PEER = "autogluon-best@60"
COST_COLUMNS = ["batch_ms_per_1k", "row_ms", "disk_mb", "peak_mb"]


def format_markdown(table: pd.DataFrame) -> str:
    rows = [list(table), ["---"] * table.shape[1], *table.astype(object).fillna("").to_numpy().tolist()]
    return "\n".join(
        "| " + " | ".join(f"{value:.3f}" if isinstance(value, float) else str(value) for value in row) + " |"
        for row in rows
    )


def plot_errors(runs: dict[str, pd.DataFrame], path: Path) -> None:
    figure = Figure((7, 4), layout="tight")
    axes = figure.subplots()
    complete_runs = {name: run for name, run in runs.items() if len(run) == len(runs[PEER])}
    for system in dict.fromkeys(name.split("@")[0] for name in complete_runs):
        system_runs = [run for name, run in complete_runs.items() if name.startswith(f"{system}@")]
        errors = [np.exp(np.log(run.error / runs[PEER].error).mean()) for run in system_runs]
        axes.plot([run.fit_s.median() for run in system_runs], errors, "o-", label=system)
    axes.set(xscale="log", xlabel="seconds to fit (median)", ylabel=f"test error over that of {PEER}")
    axes.grid(alpha=0.3)
    axes.legend()
    figure.savefig(path, dpi=100)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("--plot", type=Path)
    args = parser.parse_args()
    results = pd.read_csv(args.results).drop_duplicates(["task", "system", "budget_s"], keep="last")
    runs = {
        f"{system}@{budget}": run.set_index("task") for (system, budget), run in results.groupby(["system", "budget_s"])
    }
    rows, by_task = [], {}
    for name, run in runs.items():
        ratios = run[["error", *COST_COLUMNS]] / runs[PEER].loc[run.index, ["error", *COST_COLUMNS]]
        if name != PEER:
            by_task[name] = ratios.error
        rows.append(
            {
                "run": name,
                "error": np.exp(np.log(ratios.error).mean()),
                "wins": f"{(ratios.error < 1).sum()} of {len(run)}",
            }
            | {
                "cores": run.cores.median(),
                "optimism": (run.error / run.claimed).median(),
                **ratios[COST_COLUMNS].median(),
            }
        )
    print(format_markdown(pd.DataFrame(rows)), format_markdown(pd.DataFrame(by_task).reset_index()), sep="\n\n")
    if args.plot:
        plot_errors(runs, args.plot)


if __name__ == "__main__":
    main()
