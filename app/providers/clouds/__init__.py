"""Reaches Claude on Bedrock and on Vertex, which wrap the Messages format in an API of their own.

The transport hands a finished Messages request to `Clouds`, and gets a Messages response back. So no turn,
ping or relayed request knows which cloud answers it.
"""
