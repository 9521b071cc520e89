from darknetpy.layers.base import LAYERS
from darknetpy.layers.net import NetOptions
from darknetpy.layers.options import keys_of
from docs.cfg_reference import PAGE, page


def test_the_page_is_current():
    assert PAGE.read_text(encoding="utf-8") == page(), "run python docs/cfg_reference.py"


def test_every_section_and_key_is_described():
    for section in (NetOptions, *LAYERS.values()):
        assert not section.__doc__.startswith(f"{section.__name__}("), "a dataclass makes up a missing docstring"
        assert all(key.option.help and "|" not in key.option.help for key in keys_of(section).values())
