"""What a student keeps of its teacher's gain over a default LightGBM, what it costs, and how its intervals cover."""

import argparse
import os
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from run import SYSTEMS, get_size_mb, time_call
from summarize import PEER, format_markdown
from tasks import compute_error, read_specs, read_split

import autostack

MIN_GAIN = 0.01


def measure_student(directory: Path, spec: dict, seconds: int, model_directory: Path) -> dict:
    train, test = read_split(directory, spec, "train"), read_split(directory, spec, "test")
    if not (teacher_path := model_directory / spec["name"]).exists():
        SYSTEMS["autostack"](train, seconds).model.save(teacher_path)
    teacher, students = autostack.load(teacher_path), []
    seconds_used = time_call(lambda: students.append(teacher.distill(train.features, train.labels, seconds)))
    (student := students[0]).save(model_directory / f"{spec['name']}-student")
    predict_teacher, predict = (getattr(each, "predict_proba", each.predict) for each in (teacher, student))
    baseline_error = compute_error(test.task_type, test.labels, SYSTEMS["lightgbm"](train, 0).predict(test.features))
    teacher_error, student_error = (
        compute_error(test.task_type, test.labels, each(test.features)) for each in (predict_teacher, predict)
    )
    batch, single_row = test.features.iloc[np.arange(1000) % len(test.features)], test.features[:1]
    row = {
        "task": spec["name"],
        "student": student.leaderboard_.query("weight > 0").name.item(),
        "gain": 1 - teacher_error / baseline_error,
        "kept": (baseline_error - student_error) / (baseline_error - teacher_error),
        "error": student_error,
        "claimed": 1 - student.score_ if test.task_type == "binary" else student.score_,
        "seconds": seconds_used,
        "batch_ms": 1e3 * np.median([time_call(lambda: predict(batch)) for _ in range(5)]),
        "row_ms": 1e3 * np.median([time_call(lambda: predict(single_row)) for _ in range(9)]),
        "disk_mb": get_size_mb(model_directory / f"{spec['name']}-student"),
    }
    for name, model in {"teacher_covers": teacher, "student_covers": student}.items():
        if test.task_type == "regression":
            row[name] = test.labels.between(*model.predict_interval(test.features, 0.9).T).mean()
    return row


def print_summary(rows: pd.DataFrame, results: Path) -> None:
    runs = pd.read_csv(results)
    peer = runs[runs.system + "@" + runs.budget_s.astype(str) == PEER].set_index("task").error
    rows = rows.assign(against_peer=rows.error / rows.task.map(peer), optimism=rows.error / rows.claimed)
    kept = rows.kept[rows.gain >= MIN_GAIN]
    print(format_markdown(rows.drop(columns=["error", "claimed"])))
    print(f"\nKept: {kept.median():.0%} in the median; at least 70% on {(kept >= 0.7).sum()} of {len(kept)}.")
    print(f"Error against {PEER}: {np.exp(np.log(rows.against_peer).mean()):.3f}")
    print(rows[["batch_ms", "row_ms", "disk_mb", "optimism"]].median().round(2).to_string())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", type=lambda text: Path(text).resolve())
    parser.add_argument("models", type=lambda text: Path(text).resolve(), help="teachers found here are not refitted")
    parser.add_argument("--seconds", type=int, default=60, help="for the teacher, and again for the student")
    parser.add_argument("--only", nargs="+", metavar="TASK")
    args, rows = parser.parse_args(), []
    results = Path(__file__).resolve().with_name("results.csv")
    with tempfile.TemporaryDirectory() as work_directory:
        os.chdir(work_directory)
        for spec in read_specs(args.tasks):
            if not args.only or spec["name"] in args.only:
                rows.append(measure_student(args.tasks, spec, args.seconds, args.models))
                print(rows[-1], flush=True)
    print_summary(pd.DataFrame(rows), results)


if __name__ == "__main__":
    main()
