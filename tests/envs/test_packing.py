"""A batch is packed in one go, and must come out as its steps would one at a time."""

import numpy as np
import pytest
from gymnasium import spaces

from rnnrl_lessons.envs.packing import Packer
from rnnrl_lessons.envs.spaces import Actions, Observations

SEEN = np.arange(6, dtype=np.float32).reshape(3, 2)
FIRST = np.array([[1, 0], [0, 0], [1, 1]])  # column 1 has terminated, so it may allow nothing
SECOND = np.array([[0, 1, 1], [0, 0, 0], [1, 0, 0]])
TRUTH, ENDED = np.array([[1.5, 2], [np.nan, 0], [-3, 4]]), np.array([False, True, False])


def packer_for(joint):
    actions = Actions(spaces.MultiDiscrete([2, 3]), joint)
    return Packer(Observations(spaces.Box(0, 9, (2,))), actions, "legal", "truth", 2)


@pytest.mark.parametrize("legal", [(FIRST, SECOND), np.hstack([FIRST, SECOND])])
@pytest.mark.parametrize(
    ("joint", "forbidden"),
    [
        (False, [[0, 1, 1, 0, 0], [0] * 5, [0, 0, 0, 1, 1]]),
        (True, [[1, 0, 0, 1, 1, 1], [0] * 6, [0, 1, 1, 0, 1, 1]]),
    ],
)
def test_a_batch_and_its_steps_give_the_same_parts(legal, joint, forbidden):
    packer, info = packer_for(joint), {"legal": legal, "truth": TRUTH}
    packed = packer.pack_batch(SEEN, info, ENDED)
    expected = [SEEN.tolist(), [[1.5, 2], [0, 0], [-3, 4]], forbidden]
    assert [part.tolist() for part in packer.split(packed)] == expected
    for i, row in enumerate(packed):
        assert (packer.pack(SEEN[i], packer.info_of(info, i, 3), ENDED[i]) == row).all()


def test_a_column_that_gymnasium_flags_as_lacking_a_key_is_named():
    info = {"legal": (FIRST, SECOND), "truth": TRUTH, "_truth": np.array([True, False, False])}
    with pytest.raises(ValueError, match="In column 2: critic_info='truth', but"):
        packer_for(joint=False).pack_batch(SEEN, info, ENDED)
