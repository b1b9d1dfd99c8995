"""One call to a model: where it goes, whether it broke the cache, and what it cost."""
