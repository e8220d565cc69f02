"""The operations as plain HTTP, and their OpenAPI document."""
