_LONGEST = ("test_install.py", "test_schemathesis.py", "test_support_chat.py", "test_console.py")


def pytest_collection_modifyitems(items):
    """Start the longest files first, so that the workers end together."""
    items.sort(key=lambda item: item.path.name not in _LONGEST)
