"""`detector train` and `classifier train`."""

import re
import shutil
import signal
from pathlib import Path

import pytest

from darknetpy.darknet.backup import Backup
from darknetpy.formats.weights import open_weights
from darknetpy.training.trainer import Trainer
from tests.darknet.conftest import SOFTMAX, run, set_length

TRAIN = "detector train data/obj.data net.cfg"
STEP = re.compile(
    r"^ (\d+): [\d.]+, [\d.]+ avg loss, 0\.010000 rate, [\d.]+ seconds, (\d+) images, [\d.]+ hours left$", re.M
)


def steps(result):
    return [int(step) for step, _ in STEP.findall(result.stdout)]


def contents(pattern="**/*.weights"):
    return {file.read_bytes() for file in Path("backup").glob(pattern)}


def stop_at(monkeypatch, step, action):
    learn = Trainer.learn

    def stopping(self, batches):
        if self.update == step:
            action()
        return learn(self, batches)

    monkeypatch.setattr(Trainer, "learn", stopping)


def test_a_run_leaves_darknets_files_and_lines(project):
    names = {file.name for file in Path("backup").glob("*.weights")}
    assert names == {f"net_{suffix}.weights" for suffix in ("last", "best", "final", "1000")}
    assert all(Path(chart).is_file() for chart in ("chart.png", "chart_net.png", "backup/chart.png"))
    log = Path("train.log").read_text()
    assert STEP.findall(log) == [(str(step), str(8 * step)) for step in range(1, 1001)]
    scores = re.findall(r"^ mean_average_precision \(mAP@0\.50\) = ([\d.]+) $", log, re.M)
    assert len(scores) == 10 and float(max(scores)) > 0.8
    assert f"= {max(scores)}, or" in run("detector map data/obj.data net.cfg backup/net_best.weights").stdout


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_stopped_run_goes_on_from_its_last_weights_bit_for_bit(project, monkeypatch, number):
    set_length(30)
    run(TRAIN)
    uninterrupted = Path("backup/net_final.weights").read_bytes()
    shutil.rmtree("backup")
    with monkeypatch.context() as patch:
        stop_at(patch, 13, lambda: signal.raise_signal(number))
        assert "give backup/net_last.weights" in run(TRAIN, status=128 + number).stderr
    assert steps(run(TRAIN, "backup/net_last.weights")) == list(range(14, 31))
    assert Path("backup/net_final.weights").read_bytes() == uninterrupted
    assert len(Path("backup/net_state/metrics.csv").read_text().splitlines()) == 31


def test_a_resumed_run_keeps_better_weights_and_the_earlier_final_ones(project):
    best, final = (Path(f"backup/net_{suffix}.weights").read_bytes() for suffix in ("best", "final"))
    set_length(1003)
    Path("net.cfg").write_text(Path("net.cfg").read_text().replace("rate=0.01", "rate=0.9"))
    result = run(TRAIN, "backup/net_last.weights", "-map")
    assert "mean_average_precision" in result.stdout and "New best" not in result.stdout
    assert Path("backup/net_best.weights").read_bytes() == best
    assert Path("backup/net_earlier-1/net_final.weights").read_bytes() == final


@pytest.mark.parametrize("start", [[], ["backup/net_last.weights", "-clear"]])
def test_a_new_run_moves_the_earlier_weights_aside(project, start):
    earlier = contents()
    Path("backup/net_v2_last.weights").write_text("of another cfg")
    set_length(3)
    assert steps(run(TRAIN, *start)) == [1, 2, 3]
    assert contents("net_earlier-1/*.weights") == earlier
    assert {file.stem for file in Path("backup").glob("*.weights")} == {"net_last", "net_final", "net_v2_last"}


def test_the_weights_that_a_run_starts_from_stay_where_they_are(project):
    set_length(2)
    before = Path("backup/net_best.weights").read_bytes()
    for _ in range(2):
        run(TRAIN, "backup/net_best.weights", "-clear")
        assert Path("backup/net_best.weights").read_bytes() == before


def test_fine_tuning_on_other_labels_keeps_the_earlier_best(project):
    earlier = contents()
    for label in Path("data/obj").rglob("*.txt"):
        label.write_text(f"{(int(label.read_text()[0]) + 1) % 3}{label.read_text()[1:]}")
    set_length(1100)
    assert "New best" in run(TRAIN, "backup/net_best.weights", "-map").stdout
    assert earlier < contents()


def test_a_damaged_optimizer_state_is_a_warning(project):
    Path("backup/net_state/solver.npz").write_bytes(b"PK")
    set_length(1001)
    assert "solver.npz: this file is missing or damaged" in run(TRAIN, "backup/net_last.weights").stderr


def test_going_on_from_a_numbered_file_keeps_the_later_ones(project):
    with Path("data/obj.data").open("a") as file:
        file.write("saveweights = 2\n")
    set_length(6)
    run(TRAIN)
    earlier = contents()
    result = run(TRAIN, "backup/net_2.weights")
    assert steps(result) == [3, 4, 5, 6] and "optimizer starts anew" in result.stderr
    assert earlier < contents() and Path("backup/net_2.weights").exists()


def test_a_run_that_fails_before_its_first_save_moves_nothing(project):
    before = sorted(Path("backup").rglob("*"))
    Path("net.cfg").write_text(Path("net.cfg").read_text().replace("rate=0.01", "rate=1e30"))
    assert "NaN or infinite" in run(TRAIN, status=1).stderr
    assert sorted(Path("backup").rglob("*")) == before


def test_a_kill_between_the_commit_and_the_move_loses_nothing(project):
    Path("backup/net_last.weights").rename("backup/net_state/last.weights")
    shutil.copy("backup/net_best.weights", "backup/net_last.weights")
    set_length(1001)
    result = run(TRAIN, "backup/net_last.weights")
    assert steps(result) == [1001] and "anew" not in result.stderr


def test_weights_that_are_past_max_batches(project):
    assert "has finished" in run(TRAIN, "backup/net_last.weights").stderr
    Path("backup").rename("elsewhere")
    assert "-clear" in run(TRAIN, "elsewhere/net_last.weights", status=1).stderr


def test_a_second_run_of_the_same_cfg_is_refused(project):
    with Backup(Path("backup"), "net").owned():
        assert "another process" in run(TRAIN, status=1).stderr


@pytest.mark.parametrize(
    ("old", "new", "remedy"),
    [
        ("classes=3", "classes=80", "[yolo] classes=3, was 80"),
        ("linear\nfilters=8", "linear\nfilters=85", "[convolutional] filters=8, was 85"),
        ("batch=8", "batch=1", "net.cfg:5: batch=1"),
        ("max_batches=1000", "", "set max_batches"),
    ],
)
def test_a_cfg_that_does_not_fit_is_an_error_that_gives_the_right_values(project, old, new, remedy):
    text = Path("net.cfg").read_text().replace(old, new)
    Path("net.cfg").write_text(text)
    assert remedy in run(TRAIN, status=1).stderr
    assert Path("net.cfg").read_text() == text


def test_bad_labels_are_found_before_the_first_step(project):
    Path("data/obj/train/5.txt").write_text("7 0.5 0.5 0.2 0.2\n")
    result = run(TRAIN, status=1)
    assert "5.txt:1" in result.stderr and not steps(result)


def test_the_valid_list_is_needed_only_to_score(project):
    Path("data/valid.txt").unlink()
    set_length(1)
    assert "valid" in run(TRAIN, "-map", status=1).stderr
    assert steps(run(TRAIN)) == [1]


def test_partial_writes_a_backbone_to_train_from(project):
    for _ in range(2):
        run("partial net.cfg backup/net_final.weights net.conv.2 2")
    whole, values = open_weights(Path("backup/net_final.weights")), 8 * (27 + 4) + 16 * (72 + 4)
    assert Path("net.conv.2").read_bytes()[12:] == bytes(8) + whole.read(0, values).tobytes()
    assert not list(Path().glob("*earlier*"))
    set_length(2)
    assert steps(run(TRAIN, "net.conv.2")) == [1, 2]
    assert "holds 2 layers" in run("partial net.cfg net.conv.2 out 3", status=1).stderr
    assert "is an input" in run("partial net.cfg net.conv.2 ./net.conv.2 1", status=2).stderr


def test_a_classifier_trains_resumes_scores_and_predicts(classifier_project):
    log = Path("train.log").read_text()
    assert re.search(r"^120, 40\.000: [\d.]+, [\d.]+ avg, 0\.010000 rate, [\d.]+ seconds, 960 images", log, re.M)
    assert " accuracy top3 = 1.000000 " in log
    set_length(122, SOFTMAX)
    assert "\n121, " in run("classifier train data/obj.data net.cfg backup/net_last.weights -topk").stdout
    files = "data/obj.data net.cfg backup/net_final.weights"
    assert run(f"classifier valid {files}").stdout.endswith("\n8: top 1: 1.000000, top 1: 1.000000\n")
    lines = run(f"classifier predict {files} data/obj/valid/green/25.png -t 2").stdout.splitlines()
    assert len(lines) == 4 and re.fullmatch(r"green: 0\.9\d{5}", lines[2])
    assert "use the command `classifier`" in run(f"detector test {files} x.png", status=1).stderr


def test_an_image_of_both_lists_is_said_to_stay_in_both(project):
    set_length(1)
    with Path("data/valid.txt").open("a") as file:
        file.write("data/obj/train/0.png\n")
    result = run(TRAIN, "-map")
    assert "also in the train split, and stays in both" in result.stderr and "unique_truth_count = 10" in result.stdout


def test_starting_weights_stay_the_best_until_a_step_beats_them(project):
    start = Path(shutil.move("backup/net_best.weights", "start.weights")).read_bytes()
    shutil.rmtree("backup")
    Path("net.cfg").write_text(Path("net.cfg").read_text().replace("=0.01", "=1").replace("=1000", "=3"))
    assert "New best" not in run(TRAIN, "start.weights", "-map", "-clear").stdout
    assert Path("backup/net_best.weights").read_bytes()[20:] == start[20:]
