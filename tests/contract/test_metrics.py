"""Metrics from a script that knows nothing of us."""


def test_printed_and_found_metrics_reach_the_result_and_the_page(task):
    result = task.run(
        r"""
        for step, loss in enumerate([3, 1, 2]):
            print(f"step {step}: loss {loss}")
        (output / "history.csv").write_text("epoch,val_loss\n0,0.5\n")
        """,
        metric_patterns={"step": r"step (\d+)", "loss": r"loss (\S+)"},
    )

    assert (result["metrics"]["loss"], result["metrics"]["val_loss"]) == (2, 0.5)
    assert result["best_metrics"] == {"loss": 1, "val_loss": 0.5}
    points = task.instance.xcoms["mltrain_progress"]["curves"]["points"]
    assert points == {"loss": [[0, 3], [1, 1], [2, 2]], "val_loss": [[0, 0.5]]}
