import pytest

from kubeling import Node
from kubeling.testing import Behaviour


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ({"name": 3}, "name must be a string, not 3"),
        ({"labels": ["a=b"]}, "labels must map strings to strings"),
        ({"labels": {"a": 1}}, "labels must map strings to strings"),
        ({"capacity": "4"}, "capacity must map names to amounts"),
        ({"taints": None}, "taints must be a list"),
    ],
)
def test_a_node_refuses_a_wrong_type(arguments, complaint):
    with pytest.raises(ValueError, match=complaint):
        Node(**arguments)


@pytest.mark.parametrize("flag", ["out_of_memory", "image_pull_error"])
def test_a_behaviour_does_not_take_text_for_a_flag(flag):
    with pytest.raises(TypeError, match=f"{flag} must be True or False, not 'false'"):
        Behaviour(**{flag: "false"})
