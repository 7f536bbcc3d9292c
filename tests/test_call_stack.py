"""Deep calls below `with_room_for_frames` ask the system for no memory."""

import sys

import pytest

from gputree.core.call_stack import with_room_for_frames


def descend(depth):
    return depth and 1 + descend(depth - 1)


@pytest.mark.skipif(sys.platform != "linux", reason="counts one thread's page faults")
def test_deep_calls_fault_no_pages_in_again():
    import resource

    @with_room_for_frames
    def page_faults(n_descents):
        before = resource.getrusage(resource.RUSAGE_THREAD).ru_minflt
        assert all(descend(600) == 600 for _ in range(n_descents))
        return resource.getrusage(resource.RUSAGE_THREAD).ru_minflt - before

    assert page_faults(1000) < 200
