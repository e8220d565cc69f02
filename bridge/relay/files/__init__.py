"""Attachments: uploading them, and who may read them."""
