import os

# `make test-image` builds the image and names it.
collect_ignore_glob = [] if "TEST_IMAGE" in os.environ else ["test_*.py"]
