"""Wire formats: how requests are written and replies are read, a package for each format."""
