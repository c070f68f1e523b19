import os

import pytest

slow = pytest.mark.skipif(not os.environ.get("GRAPHTREE_SLOW_TESTS"), reason="make test-deployment runs this")
