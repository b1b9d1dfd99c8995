"""The tables, the queries and the migrations: the only SQL in the project."""
