"""Prints the release's HTTP routes, as JSON: `[[method, path], …]`. It reads the release's insides."""

import json
from unittest.mock import MagicMock

from bridge.edge.app import create_app
from starlette.routing import Route

routes = [route for route in create_app(MagicMock(), MagicMock()).routes if isinstance(route, Route)]
# A route with no methods of its own takes any.
print(json.dumps([(verb, route.path) for route in routes for verb in sorted(route.methods or ["POST"])]))
