"""Chats that a page names and shows: native turns, found by the ids that the page knows."""
