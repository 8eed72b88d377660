"""Tokenizes documents and chats."""
