"""Finds and reads the files in a profile's folder, and reports what is wrong with them."""
