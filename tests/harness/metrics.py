"""Reading a bridge's /metrics as Prometheus does."""

import httpx2
from prometheus_client.parser import text_string_to_metric_families

from .bridge import ADMIN_TOKEN, PLAIN_HTTP


async def scrape(bridge):
    """Return the samples by name, less `hermes_bridge_`, and label value: `asks_total:ok`."""
    async with httpx2.AsyncClient(timeout=30, **PLAIN_HTTP) as http:
        response = await http.get(f"{bridge.url}/metrics", headers={"Authorization": f"Bearer {ADMIN_TOKEN}"})
    response.raise_for_status()
    return {
        ":".join([sample.name.removeprefix("hermes_bridge_"), *sample.labels.values()]): sample.value
        for family in text_string_to_metric_families(response.text)
        for sample in family.samples
    }
