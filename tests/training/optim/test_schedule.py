import json
from dataclasses import replace
from pathlib import Path

import pytest

from darknetpy import DarknetError
from darknetpy.diagnostics import Warnings
from darknetpy.formats.cfg import parse_cfg
from darknetpy.layers.net import parse_net
from darknetpy.layers.options import Dialect, Source
from darknetpy.training.optim.schedule import check_schedule, continued, learning_rate, stretched, write_schedule

CONFORMANCE = json.loads((Path(__file__).parents[2] / "conformance" / "schedules.json").read_text())
SCHEDULES = CONFORMANCE["schedules"]
each_schedule = pytest.mark.parametrize("case", SCHEDULES, ids=lambda case: f"{case['fork']}-{case['name']}")


def cfg_with(**keys):
    return parse_cfg("[net]\ninputs=1\n" + "".join(f"{key}={value}\n" for key, value in keys.items()), "net.cfg")


def options_of(cfg, dialect="alexeyab"):
    return parse_net(Source(cfg.path, cfg.sections[0], Warnings(cfg.path)), Dialect(dialect))


def test_all_conformance_schedules_are_present():
    assert len(SCHEDULES) == 32


@each_schedule
def test_rates_equal_darknets(case):
    options = options_of(cfg_with(**case["net"]), case["fork"].lower())
    tolerance = CONFORMANCE["tolerance"]
    expected = pytest.approx(case["rates"], rel=tolerance["relative"], abs=tolerance["absolute"])
    assert [learning_rate(options, n) for n in case["iterations"]] == expected


@each_schedule
def test_a_stretched_schedule_has_the_same_curve_and_survives_saving(case):
    cfg = cfg_with(**case["net"])
    options = options_of(cfg)
    write_schedule(cfg, options, stretched(options, 500))
    saved = options_of(parse_cfg(cfg.text(), "model.cfg"))
    after_warm_up = range(50, 501)
    expected = [learning_rate(options, 20 * n) for n in after_warm_up]
    assert [learning_rate(saved, n) for n in after_warm_up] == pytest.approx(expected, rel=1e-6)


def test_a_long_recipe_keeps_a_warm_up_when_shortened():
    stock = options_of(cfg_with(max_batches=500000, burn_in=1000, policy="steps", steps="400000", scales=0.1))
    short = stretched(stock, 500)
    assert (short.burn_in, short.steps) == (50, (400,))
    assert stretched(stock, 1000000).burn_in == 1000
    assert stretched(stock, 500, pinned=frozenset({"burn_in"})).burn_in == 1000


def test_rising_steps_count_as_warm_up():
    stock = options_of(cfg_with(max_batches=40000, policy="steps", steps="200,400,20000", scales="2.5,2,.1"))
    assert stretched(stock, 1000).steps == (50, 100, 500)


def test_the_average_keeps_its_share_of_a_shortened_run():
    options = options_of(cfg_with(max_batches=100000, ema_alpha=0.9998))
    assert stretched(options, 1000).ema_alpha == pytest.approx(0.98, abs=1e-3)


def test_a_new_plan_moves_only_what_is_still_to_come():
    recipe = options_of(cfg_with(max_batches=1000, burn_in=100, policy="steps", steps="500,900", scales=".1,.1"))
    longer = continued(recipe, stretched(recipe, 2000), done=600)
    assert (longer.burn_in, longer.steps) == (100, (500, 1800))
    assert continued(recipe, stretched(recipe, 620), done=600).steps == (500, 601)


def test_equal_cycles_restart():
    options = options_of(cfg_with(policy="sgdr", sgdr_cycle=10, sgdr_mult=1, learning_rate=1, learning_rate_min=0))
    assert [learning_rate(options, n) for n in (0, 5, 10, 15, 20, 10**9 + 5)] == pytest.approx([1, 0.5, 0, 0.5, 0, 0.5])


def test_random_policy_has_the_mean_of_its_power():
    options = options_of(cfg_with(policy="random", learning_rate=1, power=4))
    assert sum(learning_rate(options, n) for n in range(2000)) / 2000 == pytest.approx(1 / 5, abs=0.02)


def test_rates_past_the_end_stay_real_numbers():
    options = options_of(cfg_with(policy="poly", power=1.5, max_batches=10))
    assert learning_rate(options, 20) == 0
    assert learning_rate(replace(options, policy="sigmoid"), 10**6) < 1e-30


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"policy": "steps", "steps": "1,2,3", "scales": ".1"}, "net.cfg:5: there are 3 steps but 1 scales"),
        ({"policy": "steps"}, "net.cfg:3: .*needs steps and scales"),
        ({"policy": "poly"}, "set max_batches"),
        ({"policy": "sgdr"}, "set max_batches"),
        ({"policy": "exp", "gamma": 2}, "net.cfg:4: .*gamma"),
        ({"policy": "step", "scale": 2}, "net.cfg:4: .*at most 1"),
    ],
)
def test_a_schedule_that_cannot_be_followed_is_refused(keys, message):
    cfg = cfg_with(**keys)
    with pytest.raises(DarknetError, match=message):
        check_schedule(cfg, options_of(cfg))
