"""Saved files and pickles. Both hold a document, which is JSON, and its arrays. See docs/saving.md."""
