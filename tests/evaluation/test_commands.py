import pytest

COLUMNS = ("--offer", "offer", "--reward", "click")


@pytest.fixture
def log(run, tmp_path):
    path = tmp_path / "log.csv"
    sizes = ("--rows", 3_000, "--offers", 2, "--variables", 5)
    run("simulate", *sizes, "--click-rate", 0.2, "--personal", 3, "--output", path)
    return path


def test_evaluate_prints_the_same_verdict_for_people_and_programs(run, log):
    result = run("evaluate", log, *COLUMNS, "--json").json()
    assert result["verdict"] == "personalize"
    assert set(result["offers"]["offer_1"]["auc"]) == {"logistic", "forest", "boosted", "auto"}
    assert set(result["policies"]["best_offer"]["lift_over_random"]) == {"value", "low", "high"}
    printed = run("evaluate", log, *COLUMNS).out
    assert printed.startswith(result["summary"])
    assert "AUC" not in printed
    auc = result["offers"]["offer_1"]["auc"]["auto"]
    assert f"{auc:.3f}" in run("evaluate", log, *COLUMNS, "--auc").out.partition("AUC")[2]
    assert result["segments"][0]["rule"] in printed


def test_replay_reports_every_policy(run, log):
    policies = run("replay", log, *COLUMNS, "--runs", 1, "--json").json()["policies"]
    assert len(policies) == 8
    assert policies["forest+epsilon"]["setting"]["epsilon"] in (0.02, 0.1, 0.3)
    assert policies["auto"]["lift_over_random"]["low"] > 0


@pytest.mark.parametrize(
    ("command", "options", "words"),
    [
        ("evaluate", ("--cost", "0.15"), "OFFER=AMOUNT"),
        ("evaluate", ("--cost", "offer_1=1", "--cost", "offer_1=2"), "twice"),
        ("evaluate", ("--cost", "offer1=1"), "Did you mean 'offer_1'"),
        ("replay", ("--runs", 0), "number of runs"),
    ],
)
def test_bad_options_get_one_message(run, log, command, options, words):
    result = run(command, log, *COLUMNS, *options)
    assert (result.status, result.out) == (2, "")
    assert words in result.err


def test_dsjson_needs_no_options(run, public_data):
    result = run("evaluate", public_data / "vw/dsjson_cb.json", "--json").json()
    assert (result["rows"], result["verdict"]) == (23, "too_little_data")
