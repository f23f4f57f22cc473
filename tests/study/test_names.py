import re
from urllib.parse import unquote

from hypothesis import example, given
from hypothesis import strategies as st

from sassy_ray.study.trial import folder_name


@given(st.text(min_size=1))
@example("..")
@example(".")
@example("../../x")
@example("a_b & <c> 100%")
@example("=1+1")
def test_any_name_is_one_safe_folder_of_its_own(name):
    folder = folder_name(name)
    assert re.fullmatch(r"[\w%@+~.-]+", folder, re.ASCII) and "." not in (folder[0], folder[-1])
    assert unquote(folder) == name


def test_built_in_names_are_their_own_folders():
    assert folder_name("noise@0.5+small") == "noise@0.5+small"
