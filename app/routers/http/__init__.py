"""What all routes share: keys, bodies, errors, streams, middleware and the OpenAPI document."""
