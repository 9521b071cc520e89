import numpy as np
import pytest

from darknetpy import DarknetError
from darknetpy.formats.tree import read_map, read_tree


def saved(tmp_path, text):
    path = tmp_path / "classes"
    path.write_bytes(text.encode())
    return path


@pytest.mark.parametrize("seed", range(20))
def test_random_trees_however_they_are_saved(seed, tmp_path):
    rng = np.random.default_rng(seed)
    parents = [int(rng.integers(-1, min(node, 6))) for node in range(rng.integers(1, 30))]
    gap, end, start = rng.choice([" ", "\t", "  "]), rng.choice(["\n", "\r\n", " \n\n"]), rng.choice(["", "\ufeff"])
    tree = read_tree(saved(tmp_path, start + end.join(f"n{node}{gap}{parent}" for node, parent in enumerate(parents))))
    assert list(tree.parents) == parents
    assert np.repeat(np.take(parents, tree.group_starts), tree.group_sizes).tolist() == parents
    assert tree.is_leaf.tolist() == [node not in parents for node in range(len(parents))]
    reached = {node for node, parent in enumerate(parents) if parent < 0}
    for nodes, above in tree.levels:
        assert reached.issuperset(above)
        reached.update(nodes)
    assert len(reached) == len(parents)


@pytest.mark.parametrize("line", ["b", "b 1", "b 7", "b -2", "b x", "sea lion 0"])
def test_a_bad_tree_line(line, tmp_path):
    with pytest.raises(DarknetError, match=f"classes:2: found '{line}'; write `name parent`"):
        read_tree(saved(tmp_path, f"a -1\n{line}\n"))


def test_maps(tmp_path):
    assert read_map(saved(tmp_path, "\ufeff2\r\n 0 \r\n\r\n"), 3) == (2, 0)
    for text, message in [("2\n3\n", r"classes:2: found '3'; .* 0\.\.2"), ("0 1\n", "classes:1"), (" \n", "empty")]:
        with pytest.raises(DarknetError, match=message):
            read_map(saved(tmp_path, text), 3)


def test_the_tree_of_yolo9000(real):
    tree = read_tree(real / "stock-cfgs" / "pjreddie" / "9k.tree")
    assert (len(tree.parents), tree.group_sizes[0]) == (9418, 4)
    assert len(read_map(real / "stock-cfgs" / "pjreddie" / "coco9k.map", 9418)) == 80
