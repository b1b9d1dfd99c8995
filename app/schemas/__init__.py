"""The request and response models. They define the API, which tables and values do not."""
