import pytest
from pictures import jpegs

import feedline as fl


def test_the_content_of_files_is_not_taken_for_patterns():
    with pytest.raises(fl.FeedlineError, match="from_arrays"):
        fl.open(jpegs(2))
