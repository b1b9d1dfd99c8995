"""Request and response models. They are the API; tables and values are not."""
