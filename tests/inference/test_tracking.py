"""Tracks and counts, on made-up detections."""

import gc
import weakref
from itertools import count, pairwise

import numpy as np
import pytest

from darknetpy import DarknetError, Detection
from darknetpy.inference.counting import Line, Zone
from darknetpy.inference.tracker import Tracker, _within

SIZE = 400, 300


def at(x, y=150, class_id=0, score=0.9, side=20):
    return Detection(class_id, "", score, (x - side / 2, y - side / 2, side, side))


def follow(frames, *places, times=None):
    """Return the ids in each frame."""
    tracker, ids = Tracker(count(1)), []
    for found, seconds in zip(frames, times or [step / 25 for step in range(len(frames))], strict=True):
        tracks = tracker.update(found, [each.score > 0.25 for each in found], seconds, SIZE)
        for place in places:
            place.update(list(filter(None, tracks)), [track for track in tracker.tracks if track not in tracks])
        ids.append([track and track.id for track in tracks])
    return ids


def counted(place):
    return {(row.name, row.direction): row.count for row in place.counts("ab").rows if row.count}


def walk(*xs, y=150, **keys):
    return [[at(x, y, **keys)] for start, end in pairwise(xs) for x in range(start, end, 4 if end > start else -4)]


def test_objects_that_pass_each_other_keep_their_ids():
    assert follow([[at(100 + 4 * step), at(300 - 4 * step, 153)] for step in range(50)]) == [[1, 2]] * 50


@pytest.mark.parametrize(("hidden", "last_id"), [(25, 1), (60, 2)])
def test_a_hidden_object_is_known_again_for_a_while(hidden, last_id):
    frames = [[] if 20 <= step < 20 + hidden else [at(20 + 3 * step)] for step in range(100)]
    assert follow(frames)[-1] == [last_id]


def test_an_object_that_is_often_missed_keeps_its_id_and_is_counted():
    ids = follow(
        [found * (step % 3 < 2) for step, found in enumerate(walk(100, 300))], line := Line(1, "200,0,200,300")
    )
    assert {each for frame in ids for each in frame} == {1} and counted(line) == {("a", "right"): 1}


def test_dropped_frames_let_an_object_jump_by_several_times_its_size():
    steps = np.cumsum([1, 1, 1, *np.random.default_rng(0).integers(1, 12, 8)])
    ids = follow([[at(5 * step, 100), at(5 * step + 30, 130)] for step in steps], times=list(steps / 25))
    assert ids == [[1, 2]] * len(steps) and 5 * np.diff(steps).max() > 2 * 20


def test_a_weak_detection_continues_a_track_but_starts_none():
    assert follow([[at(50, score=0.2)], [at(50)], [at(50, score=0.2)]]) == [[None], [1], [1]]


def test_an_object_that_leaves_does_not_pass_its_id_to_one_that_enters():
    assert follow([*walk(300, 400), *[[]] * 3, *walk(398, 380)])[-1] == [2]


@pytest.mark.parametrize("seed", range(5))
def test_nearby_pairs_equal_a_plain_search(seed):
    values, lows, widths = np.random.default_rng(seed).random((3, 30))
    expected = {(i, j) for i in range(30) for j in range(30) if lows[i] <= values[j] < lows[i] + widths[i] / 9}
    assert set(zip(*_within(values, lows, lows + widths / 9), strict=True)) == expected


@pytest.mark.parametrize("ends", ["200,0,200,300", "200,300,200,0", "150,0,250,300", "250,300,150,0"])
def test_directions_do_not_depend_on_the_order_of_the_ends(ends):
    steep, flat = Line(1, ends), Line(2, np.array(ends.split(","), float).reshape(2, 2)[:, ::-1])
    follow(frames := walk(100, 280, 100, 280), steep)
    follow([[at(each.box[1] + 10, each.box[0] + 10)] for (each,) in frames], flat)
    assert counted(steep) == {("a", "right"): 2, ("a", "left"): 1}
    assert counted(flat) == {("a", "down"): 2, ("a", "up"): 1}


@pytest.mark.parametrize(
    ("then", "expected"), [((), {("a", "right"): 1}), ((200, 300), {("a", "right"): 1}), ((200, 100), {})]
)
def test_an_object_that_stops_on_the_line_counts_once_unless_it_turns_back(then, expected):
    standing = [[at(200 + offset)] for offset in np.random.default_rng(0).normal(0, 2, 200).clip(-4, 4)]
    follow([*walk(100, 200), *standing, *walk(*then)], line := Line(1, "200,0,200,300"))
    assert counted(line) == expected


def test_an_object_that_was_always_on_the_line_or_goes_around_it_is_not_counted():
    line = Line(1, "200,0,200,100")
    follow([[at(200 + offset, 50)] for offset in np.random.default_rng(0).uniform(-3, 3, 100)], line)
    follow(walk(100, 300, 100), line)
    assert counted(line) == {}


def test_an_object_counts_once_under_its_usual_class_despite_a_second_box():
    flickering = [[at(x, class_id=int(x % 12 == 4))] for x in range(100, 300, 4)]
    doubled = [[at(x), *[at(x + 3, score=0.5)] * (x > 150)] for x in range(100, 300, 4)]
    for frames in (flickering, doubled):
        follow(frames, line := Line(1, "200,0,200,300"))
        assert counted(line) == {("a", "right"): 1}


def test_a_concave_zone_counts_each_object_once_and_keeps_a_hidden_one():
    zone = Zone(1, [(50, 100), (150, 100), (150, 250), (250, 250), (250, 100), (350, 100), (350, 290), (50, 290)])
    frames = [[*found, at(200, 200, 1), at(200, 270, 1)] for found in walk(20, 380)]
    follow([*frames, []], zone)
    assert counted(zone) == {("a", "entered"): 1, ("b", "entered"): 1, ("b", "inside"): 1}


def test_nothing_is_kept_of_an_object_that_has_gone():
    tracker, places = Tracker(count(1)), (Line(1, "200,0,200,300"), Zone(1, "0,0,400,0,400,300,0,300"))
    for step, found in enumerate(walk(100, 300)):
        tracks = tracker.update(found, [True], step / 25, SIZE)
        for place in places:
            place.update(tracks, [])
    track = weakref.ref(tracks.pop())
    for seconds in (10, 11):
        tracker.update([], [], seconds, SIZE)
    gc.collect()
    assert track() is None and counted(places[0]) == {("a", "right"): 1}


@pytest.mark.parametrize(
    ("kind", "text", "cause"),
    [
        (Line, "1,2,3", "X1,Y1,X2,Y2"),
        (Line, "1,2,3,4,5,6", "X1,Y1,X2,Y2"),
        (Line, "1,2,x,4", "cannot read"),
        (Line, "1,2,nan,4", "cannot read"),
        (Line, 7, "cannot read"),
        (Line, "0.5,0,0.5,1", "under 2 pixels apart"),
        (Zone, "0,0,9,9", "three or more corners"),
        (Zone, "0,0,9,9,20,20", "on one line"),
    ],
)
def test_bad_coordinates(kind, text, cause):
    with pytest.raises(DarknetError, match=cause):
        kind(1, text)
