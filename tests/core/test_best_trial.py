import pytest

from airflow_mltrain import best_trial
from airflow_mltrain.model.directions import direction


def trials(*scores):
    return [
        {"version": 1, "map_index": index, "metrics": {"loss": score}}
        for index, score in enumerate(scores)
    ]


@pytest.mark.parametrize(("mode", "index"), [("max", 3), ("min", 1)])
def test_the_best_finite_score_wins_and_of_equals_the_first(mode, index):
    results = [*trials(float("nan"), 0, None, 2.5, "9", 2.5, float("inf")), None]

    assert best_trial(iter(results), "loss", mode)["map_index"] == index


@pytest.mark.parametrize(
    ("metric", "mode", "best"),
    [("loss", None, 0.01), ("accuracy", None, 9.0), ("score", None, 9.0), ("loss", "max", 9.0)],
)
def test_with_no_mode_the_name_decides_and_an_unknown_one_is_maximised(metric, mode, best):
    results = [{"version": 1, "metrics": {metric: score}} for score in (0.01, 9.0)]

    assert best_trial(results, metric, mode)["metrics"] == {metric: best}


@pytest.mark.parametrize(
    ("way", "names"),
    [
        ("min", "loss eval_loss Loss/train valLoss mlogloss loss_iou reward_loss top5_error"),
        ("min", "test-merror val_rmse MAE eval/perplexity wer binary_crossentropy nll fid"),
        ("max", "accuracy val_acc valAcc acc1 eval_f1 mAP50 ndcg@10 rougeL r2 mean_reward roc_auc"),
        (None, "score epoch lr accumulated lossless_ratio heatmap neg_log_loss precision_error"),
    ],
)
def test_a_name_tells_its_direction_only_where_that_is_plain(way, names):
    assert {name: direction(name) for name in names.split()} == dict.fromkeys(names.split(), way)


@pytest.mark.parametrize(
    ("results", "metric", "mode", "says"),
    [
        (None, "loss", "max", "no trial that succeeded"),
        ([None], "loss", "max", "no trial that succeeded"),
        (trials(1), "acc", "max", r"They report \['loss'\]"),
        (trials(1), "loss", "best", "mode='best'"),
        ([{"version": 1, "kind": "job"}], "loss", "max", "not a training's result"),
        ([{"version": 2, "metrics": {}}], "loss", "max", "has version 2"),
    ],
)
def test_no_winner_is_an_error_that_says_why(results, metric, mode, says):
    with pytest.raises(ValueError, match=says):
        best_trial(results, metric, mode)
