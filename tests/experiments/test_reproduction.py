import pytest

import phistore
from phistore.cli.render import render


def means(tmp_path, study, **options):
    result = phistore.reproduce(study, figure=tmp_path / "figure.svg", **options)
    assert "<svg" in (tmp_path / "figure.svg").read_text()
    assert all(row["method"] in render("reproduce", result) for row in result["rows"])
    return {row["method"]: row["mean"] for row in result["rows"]}, result


def test_aliasing_has_its_exact_values(tmp_path):
    scores, result = means(tmp_path, "aliasing")
    assert scores == pytest.approx({"target": 2.35534, "latent-clone": 0.55670}, abs=1e-5)
    terms = result["terms"]
    assert (terms["chance_of_left"], terms["j_r"], terms["j_t"]) == pytest.approx((0.47368, 0, 0.30911), abs=1e-5)
    assert [p["mean"] for p in result["points"] if p["x"] == 0.99] == pytest.approx([24.87312, 0.93387], abs=1e-5)


def test_only_trained_features_pass_the_zigzag_tree(tmp_path):
    scores, _ = means(tmp_path, "tree", quick=True)
    assert scores["target"] == pytest.approx(1) and min(scores["fourier"], scores["energy"]) >= 0.95
    assert scores["svd"] >= 0.84 and 0.64 <= scores["vanilla"] <= 0.70 and scores["untrained"] <= 0.76


@pytest.mark.parametrize("variant", ["dense", "sparse"])
def test_pessimism_closes_most_of_the_gap(tmp_path, variant):
    scores, _ = means(tmp_path, "pessimism", variant=variant)
    closed = {
        name: (one - scores["behavior"]) / (scores["optimal"] - scores["behavior"]) for name, one in scores.items()
    }
    assert min(closed["rep-lcb"], closed["rep-lcb-model"]) >= max(0.7, closed["no-penalty"] + 0.3)
    assert abs(closed["bc"]) < 0.1


def test_the_bonus_opens_the_lock(tmp_path):
    scores, result = means(tmp_path, "lock", seeds=1)
    assert scores["rep-ucb"] > 0.9 and scores["no-bonus"] < 0.1
    assert [row["solved"] for row in result["rows"]] == [1, 0]
