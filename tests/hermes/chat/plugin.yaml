name: chat
kind: platform
version: 1.0.0
description: Where the tests talk to a gateway as a person would.
