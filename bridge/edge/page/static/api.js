// Addresses are relative, so that a proxy may put the bridge under any path.

export class Failure extends Error {
  constructor(status, detail) {
    super(detail);
    this.status = status;
  }
}

async function request(path, options, seconds) {
  let response, body;
  try {
    response = await fetch(`ui/api/${path}`, { ...options, signal: AbortSignal.timeout(seconds * 1000) });
    body = await response.json();
  } catch {
    throw new Failure(0, "Cannot reach the bridge.");
  }
  if (!response.ok) throw new Failure(response.status, body.detail ?? "The bridge refused.");
  return body;
}

export function get(path, parameters, seconds = 30) {
  const query = new URLSearchParams();
  for (const [name, values] of Object.entries(parameters)) {
    for (const value of [values].flat()) if (value) query.append(name, value);
  }
  return request(`${path}?${query}`, {}, seconds);
}

export function send(method, path, body) {
  return request(path, { method, body, headers: { "X-Hermes-Bridge": "1" } }, 30);
}
