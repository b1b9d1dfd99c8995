"""Lets the logs and transcripts of one tenant share their rows.

A log's generation, or a transcript, is a numbered list. A session writes rows for what is new, and refers to
the rows that its tenant has already, whichever session wrote them.

- `spans` describes neighbouring rows, and where another list shows them.
- `trees` stores a list of spans so that a list which differs little costs little.
- `lists` writes and reads lists.
- `pieces` stores a file once, however many rows hold it.
- `texts` stores a message's text once, for both the log and the transcript.
- `cleanup` removes what only an erased session used.
"""
