import json
import random
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

from darknetpy import DarknetError
from darknetpy.formats.dump import Entry, new_dump, read_manifest
from darknetpy.formats.dump_differences import CHUNK, Tolerance, compare_files

NAN, INF = np.nan, np.inf
ONES = np.ones((2, 3, 2, 2))


def diff_values(cli, a, b, *flags):
    np.array(a, "<f4").tofile("a")
    np.array(b, "<f4").tofile("b")
    result = cli("diff", "a", "b", *flags)
    assert cli("diff", "b", "a", *flags).exit_code == result.exit_code
    return result.exit_code, result.stdout.splitlines()


def write_dump(name, *layers):
    entries = [Entry(f"00{index}.f32", values.shape, index, "route") for index, values in enumerate(layers)]
    with new_dump(Path(name)) as writer:
        for entry, values in zip(entries, layers, strict=True):
            writer.write(entry.file, values)
        writer.finish(entries)


@pytest.mark.parametrize(
    ("a", "b", "flags", "differing"),
    [
        ([0, 0], [0, -0.0], [], 0),
        ([10, 1e-7], [10, -1e-7], [], 0),
        ([10, 1e-7], [10, -1e-7], ["--per-value"], 1),
        ([10, 1e-7], [10, -1e-7], ["--per-value", "--atol", 1e-6], 0),
        ([10, 0, 0], [10, 0.0009, 0.0011], [], 1),
        ([1e-20, 1e-20], [1e-20, 2e-20], [], 1),
        ([1, 1, 1], [1e30, 1.01, 1], [], 2),
        ([0, 0], [0, 1e-30], [], 1),
        ([3e38], [-3e38], [], 1),
        ([1], [1.01], ["--rtol", 0.02], 0),
        ([1], [1 + 2**-23], ["--rtol", 0], 1),
        ([NAN, NAN, 1], [NAN, 1, 1], ["--atol", 1e30], 2),
        ([INF, -INF, INF, INF, 1], [INF, -INF, -INF, 1, 1.01], [], 3),
    ],
)
def test_what_counts_as_a_difference(cli, a, b, flags, differing):
    status, lines = diff_values(cli, a, b, *flags)
    assert (status, lines[0]) == (int(differing > 0), f"{differing} of {len(a)} values differ")


def test_places_are_found_across_pieces(cli):
    a = np.ones(3 * CHUNK + 5)
    b = a.copy()
    a[3], b[3] = 100, 108
    b[CHUNK + 1], b[2 * CHUNK], b[-1] = NAN, 4, NAN
    assert diff_values(cli, a, b, "--per-value")[1] == [
        f"4 of {len(a):,} values differ",
        f"NaN or infinite: 2, the first at [{CHUNK + 1}], 1 against nan",
        "Largest absolute difference: 8 at [3], 100 against 108",
        f"Largest relative difference: 0.75 at [{2 * CHUNK}], 1 against 4",
    ]


def test_unequal_sizes_differ(cli):
    assert diff_values(cli, [1, 2], [1, 2, 3]) == (1, ["The sizes differ: 2 and 3 values"])


def test_large_files_are_streamed(tmp_path):
    with (path := tmp_path / "zeros").open("wb") as file:
        file.truncate(32 << 20)
    tracemalloc.start()
    try:
        assert not compare_files(path, path, Tolerance(0)).differs
        assert tracemalloc.get_traced_memory()[1] < 8 << 20
    finally:
        tracemalloc.stop()


def test_the_first_layer_to_diverge_is_named(cli):
    changed = ONES.copy()
    changed[1, 2, 0, 1] = 2
    write_dump("a", ONES, ONES, ONES)
    write_dump("b", ONES + 1e-6, changed, ONES * 5)
    result = cli("diff", "a", "b")
    assert result.exit_code == 1
    assert result.stdout.splitlines()[-5:] == [
        "2 of 3 tensors and 25 of 72 compared values differ",
        "The first to diverge is layer 1 [route], in 001.f32",
        "1 of 24 values differ",
        "Largest absolute difference: 1 at [1, 2, 0, 1], 1 against 2",
        "Largest relative difference: 0.5 at [1, 2, 0, 1], 1 against 2",
    ]
    assert cli("diff", "a", "b", "--rtol", 0.9).exit_code == 0
    changed.astype("<f4").tofile("alone")
    assert "at [1, 2, 0, 1]" in cli("diff", "alone", "a/001.f32").stdout


@pytest.mark.parametrize(
    ("layers", "message"),
    [([ONES], "Only in a"), ([ONES] * 3, "Only in b"), ([ONES, ONES.reshape(2, 12, 1, 1)], "The shapes differ")],
)
def test_other_tensors_differ(cli, layers, message):
    write_dump("a", ONES, ONES)
    write_dump("b", *layers)
    result = cli("diff", "a", "b")
    assert (result.exit_code, message in result.stdout) == (1, True)


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("000.f32", "", "0 bytes are not a list of float32"),
        ("000.f32", "12345", "5 bytes are not a list of float32"),
        ("000.f32", "1234", "it holds 1 values, but manifest.json says"),
        ("manifest.json", "{\n,", "manifest.json:2: this is not JSON"),
        ("manifest.json", "[" * 10_000, "this is not JSON"),
        ("manifest.json", '{"version": 2}', "has version 2, and we read 1"),
        ("manifest.json", '{"version": 1, "tensors": []}', 'a list of "tensors"'),
        ("manifest.json", '{"version": 1, "tensors": [{"file": "../a/000.f32", "shape": [24]}]}', "in this folder"),
        ("manifest.json", '{"version": 1, "tensors": [{"file": "000.f32", "shape": [-24, -1]}]}', "of sizes"),
    ],
    ids=lambda text: text[:30],
)
def test_a_damaged_dump_is_an_error(cli, file, content, message):
    write_dump("a", ONES)
    write_dump("b", ONES)
    Path("b", file).write_text(content)
    result = cli("diff", "a", "b")
    assert (result.exit_code, message in result.stderr) == (1, True), result.output


def test_slips(cli):
    write_dump("a", ONES)
    assert "gone: no such file or folder" in cli("diff", "a", "gone").stderr
    for words in (["a", "a/000.f32"], ["a/000.f32", "a"], ["a", "a", "--rtol", "nan"], ["a", "a", "--atol", -1]):
        assert cli("diff", *words).exit_code == 2


def test_any_manifest_is_read_or_refused(tmp_path):
    rng, outcomes = random.Random(0), set()
    odd = [None, True, -1, 1.5, "", "a\0", "..", [], {}, [[]], [0], ["2"], [1] * 99]

    def maybe(value):
        return rng.choice(odd) if rng.random() < 0.2 else value

    for _ in range(300):
        tensor = maybe({"file": maybe("a.f32"), "shape": maybe([maybe(2), 3]), "layer": maybe(0)})
        text = json.dumps(maybe({"version": maybe(1), "tensors": maybe([tensor] * rng.choice((1, 1, 2)))}), indent=1)
        (tmp_path / "manifest.json").write_text(text, encoding="utf-8-sig", newline="\r\n")
        try:
            (entry,) = read_manifest(tmp_path).values()
        except DarknetError:
            outcomes.add("refused")
        else:
            outcomes.add((entry.file, entry.shape))
    assert outcomes == {"refused", ("a.f32", (2, 3))}
